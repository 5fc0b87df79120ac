//! Says why each setting that no step has taken was not carried over.
//!
//! The lists here have spaces between their words. `Epilog*` stands for every key that begins with `Epilog`.

use std::collections::HashMap;

use super::notes::Notes;
use super::setting::{Setting, Settings, starts_with_ignoring_case};
use super::site::Site;

/// Settings for Slurm's own daemons, and for what a kubelet finds out by itself.
const OF_DAEMONS: &str = "AccountingStor* AcctGather* Auth* Backup* BatchStartTimeout Bcast* CacheGroups Cert* Checkpoint* ClusterName \
    Communication* CompleteWait Control* CoreSpecPlugin CpuFreq* Cred* CryptoType DataParser* DebugFlags DefaultStorage* DefRuntimePlugin \
    DisableRootJobs EioTimeout Epilog* ExtSensors* FastSchedule FirstJobId GetEnvTimeout GpuFreqDef GroupUpdate* HashPlugin HealthCheck* \
    HttpParserType InactiveLimit InteractiveStepOptions JobAcctGather* JobCheckpointDir JobComp* JobContainerType JobCredential* \
    JobFileAppend KeepAliveTime KillOnBadExit KillWait Launch* LogTimeFormat Mail* MaxDBDMsgs MaxJobId MaxStepCount MaxTasksPerNode \
    MemLimitEnforce MessageTimeout Metrics* MinJobAge Mpi* MsgAggregationParams NamespaceType NodeFeaturesPlugins PluginDir PlugStackConfig \
    Power* PrEp* PriorityCalcPeriod PriorityType ProctrackType Prolog* Propagate* RebootProgram ReconfigFlags Resume* ResvEpilog ResvProlog \
    ReturnToService RoutePlugin SallocDefaultCommand SbcastParameters SchedulerAuth SchedulerPort SchedulerRootFilter SchedulerTimeSlice \
    ScronParameters Serializer* Slurmctld* Slurmd* Slurmrestd* SlurmSchedLog* Slurmstepd* SlurmUser Srun* StateSaveLocation Suspend* \
    Switch* Task* TCPTimeout TLS* TmpFS TrackWCKey TreeWidth UnkillableStep* UrlParserType UsePAM WaitTime X11Parameters EnforcePartLimits \
    Boards Cores CoresPerSocket CpuBind CPUs NodeAddr Port RealMemory Reason Sockets* ThreadsPerCore TmpDisk Parameters Links LinkSpeed MultipleFiles \
    Description Organization Comment ID WCKeys DefaultWCKey Hidden \
    AllowedDevicesFile AllowedRAMSpace AllowedSwapSpace Cgroup* Constrain* MaxRAMPercent MaxSwapPercent MinRAMSpace";

struct Reason {
    keys: &'static str,
    /// The values with which these keys ask for nothing, and so need no note.
    neutral_values: &'static str,
    /// Why any other value is not carried over.
    text: &'static str,
}

/// If several rows list a key, the first row holds.
const REASONS: &[Reason] = &[
    Reason {
        keys: "Preempt PreemptMode PreemptType PreemptExemptTime PreemptParameters GraceTime",
        neutral_values: "off cluster none preempt/none 0 00:00:00",
        text: "the import sets up nothing that evicts; for that, use PriorityClasses, or pods.preemptible",
    },
    Reason {
        keys: "PriorityWeightFairshare",
        neutral_values: "0",
        text: "fair share needs accounts; give the output of sacctmgr dump too",
    },
    Reason {
        keys: "PriorityTier PriorityJobFactor",
        neutral_values: "1",
        text: "pods are ordered by their PriorityClass, then by fair share and age",
    },
    Reason {
        keys: "Priority* FairShareDampeningFactor MinPrioThreshold UsageThreshold",
        neutral_values: "0 no",
        text: "pods are ordered by their PriorityClass, then by fair share and age",
    },
    Reason { keys: "SchedulerType", neutral_values: "sched/backfill", text: "backfill is always on" },
    Reason { keys: "SchedulerParameters", neutral_values: "", text: "the queue has no such settings" },
    Reason {
        keys: "SelectTypeParameters",
        neutral_values: "cr_core_memory cr_cpu_memory",
        text: "each pod holds the CPUs and the memory that it requests",
    },
    Reason {
        keys: "DefMemPerCPU DefMemPerNode",
        neutral_values: "0 unlimited",
        text: "set a default for memory with a LimitRange, or with defaults.memoryPerGpu",
    },
    Reason {
        keys: "DefCpuPerGPU DefMemPerGPU MaxMemPerNode",
        neutral_values: "0 unlimited",
        text: "it belongs to partitions, and there is none",
    },
    Reason {
        keys: "MaxMemPerCPU",
        neutral_values: "0 unlimited",
        text: "memory is not tied to CPUs; use limits.maxTresPerPod",
    },
    Reason {
        keys: "MaxCPUsPerNode MaxCPUsPerSocket",
        neutral_values: "unlimited infinite",
        text: "say what is kept back for GPU pods instead, in nodes.headroom",
    },
    Reason {
        keys: "MaxNodes MaxNodeCount",
        neutral_values: "unlimited infinite",
        text: "nodes are not counted; limit GPUs, CPUs or pods instead",
    },
    Reason { keys: "MinNodes", neutral_values: "0 1", text: "a gang has no least size" },
    Reason {
        keys: "AllowGroups",
        neutral_values: "all",
        text: "a policy selects namespaces and not groups, so set pods.namespaces to keep others out",
    },
    Reason {
        keys: "AllowQos DenyQos",
        neutral_values: "all",
        text: "any QOS can be named with any partition",
    },
    Reason {
        keys: "AllocNodes",
        neutral_values: "all",
        text: "pods have no host that they were submitted from",
    },
    Reason {
        keys: "OverSubscribe",
        neutral_values: "no force:1",
        text: "CPUs and GPUs are not oversubscribed",
    },
    Reason {
        keys: "Exclusive ExclusiveUser ExclusiveTopo MCS*",
        neutral_values: "no mcs/none",
        text: "a node is shared by all, or taken by one exclusive pod",
    },
    Reason {
        keys: "State",
        neutral_values: "up unknown idle cloud",
        text: "Kubernetes knows which nodes are up; use kubectl cordon for one that should stay idle",
    },
    Reason {
        keys: "NodeHostname",
        neutral_values: "",
        text: "nodes.names has Slurm's names of nodes; change it if Kubernetes has others",
    },
    Reason {
        keys: "CoreSpecCount CpuSpecList MemSpecLimit AllowSpecResourcesUsage",
        neutral_values: "0 no",
        text: "set the kubelet's systemReserved",
    },
    Reason { keys: "ReqResv RootOnly", neutral_values: "no", text: "a policy cannot require a reservation" },
    Reason {
        keys: "OverTimeLimit",
        neutral_values: "0 none",
        text: "a pod has its grace period after its time limit",
    },
    Reason { keys: "ResvOverRun", neutral_values: "0", text: "set overrun in each reservation" },
    Reason {
        keys: "Licenses LicenseParameters",
        neutral_values: "",
        text: "there are no licenses for the whole cluster; a GRES can count them on a node",
    },
    Reason {
        keys: "JobSubmitPlugins CliFilter*",
        neutral_values: "",
        text: "rewrite its rules as policies, or as a ValidatingAdmissionPolicy",
    },
    Reason {
        keys: "JobRequeue RequeueExit* MaxBatchRequeue",
        neutral_values: "1",
        text: "a Job's podFailurePolicy decides that",
    },
    Reason {
        keys: "MaxArraySize MaxJobCount GrpSubmitJobs MaxSubmitJobs* GrpJobsAccrue MaxJobsAccrue*",
        neutral_values: "",
        text: "waiting pods are not limited; a ResourceQuota can count pods or Jobs",
    },
    Reason {
        keys: "GrpTRESRunMins MaxTRESRunMins* MaxTRESMinsPerJob",
        neutral_values: "",
        text: "the time that pods have left is limited only by budgets and maxWall",
    },
    Reason {
        keys: "UsageFactor LimitFactor",
        neutral_values: "1 1.0 1.000000",
        text: "usage and limits are not scaled",
    },
    Reason { keys: "RawUsage", neutral_values: "0", text: "every budget starts with no usage" },
    Reason {
        keys: "DefaultAccount",
        neutral_values: "root",
        text: "a user's kubeconfig names their default namespace",
    },
    Reason {
        keys: "AdminLevel Coordinator PrivateData",
        neutral_values: "none",
        text: "RBAC decides who may see and change what",
    },
    Reason {
        keys: "Topology",
        neutral_values: "",
        text: "there is one topology, and only topology.conf is read for it",
    },
    Reason {
        keys: "TopologyParam",
        neutral_values: "routetree routepart",
        text: "placement by topology has no such settings",
    },
    Reason {
        keys: "BlockSizes",
        neutral_values: "",
        text: "it needs BlockName lines and TopologyPlugin=topology/block",
    },
    Reason {
        keys: "Alternate BurstBuffer* Dependency* Federation* VSizeFactor Watts QOS AllowedPartitions Flags",
        neutral_values: "0",
        text: "it has no counterpart",
    },
    Reason {
        keys: "GrpTRES* GrpJobs GrpWall MaxTRES* MaxJobs* MaxWall MinTRESPerJob",
        neutral_values: "",
        text: "there is no account that it could apply to",
    },
];

/// What we know of a key that is not carried over.
#[derive(Clone, Copy)]
enum Key {
    OfDaemons,
    Explained(&'static Reason),
    Unknown,
}

impl Key {
    fn look_up(key: &str) -> Self {
        if is_among(OF_DAEMONS, key) {
            return Self::OfDaemons;
        }
        REASONS.iter().find(|reason| is_among(reason.keys, key)).map_or(Self::Unknown, Self::Explained)
    }
}

fn is_among(patterns: &str, key: &str) -> bool {
    patterns.split(' ').any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => starts_with_ignoring_case(key, prefix),
        None => key.eq_ignore_ascii_case(pattern),
    })
}

pub fn note_all(site: Site, notes: &mut Notes) {
    let entities = [
        site.nodes,
        site.node_sets,
        site.partitions,
        site.gres,
        site.switches,
        site.blocks,
        site.reservations,
    ]
    .into_iter()
    .flatten()
    .chain(site.qos.into_values())
    .chain(site.accounts.into_values())
    .chain(site.users.into_values());
    let all_settings = entities.map(|entity| entity.settings).chain([site.global]);
    // A large site has the same few keys many times over.
    let mut looked_up = HashMap::new();
    for setting in all_settings.flat_map(Settings::into_values) {
        let key = *looked_up.entry(setting.key.clone()).or_insert_with(|| Key::look_up(&setting.key));
        note(&setting, key, notes);
    }
}

fn note(setting: &Setting, key: Key, notes: &mut Notes) {
    if setting.value.is_empty() {
        notes.pass_over(setting);
        return;
    }
    match key {
        Key::OfDaemons => notes.pass_over(setting),
        Key::Explained(reason) if reason.neutral_values.split(' ').any(|value| setting.is(value)) => {
            notes.pass_over(setting)
        }
        Key::Explained(reason) => notes.dropped(setting, reason.text),
        Key::Unknown => notes.dropped(setting, "this is no setting that we know"),
    }
}
