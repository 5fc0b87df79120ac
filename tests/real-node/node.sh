# shellcheck shell=bash
# A cluster of one real node, and its images. Paths are relative to the temporary folder.

readonly NODE=node-1 NODE_IP=10.244.0.1 API_IP=10.96.0.1 ARCHIVE=/run/image.tar
declare -A pids

start() {
  local program=$1
  "$@" &>>"logs/$program.log" &
  pids[$program]=$!
}

# await WHAT COMMAND...: retries the command, and gives up at once if a program has stopped.
await() {
  local what=$1 deadline=$((SECONDS + 120)) program
  shift
  until "$@" &>logs/last-try.log; do
    for program in "${!pids[@]}"; do
      kill -0 "${pids[$program]}" 2>/dev/null || fail "$program stopped: $(tail -n 3 "logs/$program.log")"
    done
    ((SECONDS < deadline)) || fail "timed out waiting for $what: $(tail -n 5 logs/last-try.log)"
    sleep 0.5
  done
}

isolate() {
  local tools=$1 folder setting
  mount --no-mtab --bind -o ro "$tools" bin
  for folder in /run /var/lib /var/log; do mount --no-mtab -t tmpfs -o mode=755 tmpfs "$folder"; done
  mount --make-rshared /

  # The kubelet would set these for the whole host, unless it reads the values that it wants.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${setting%=*} ]] || continue
    echo "${setting#*=}" >"/run/${setting//\//.}"
    mount --bind "/run/${setting//\//.}" "/proc/sys/${setting%=*}"
  done

  # There is no kube-proxy, so the API server listens on the address of its own Service.
  ip link set lo up
  ip address add "$API_IP/32" dev lo
  ip link add cni0 address 02:00:00:00:00:01 up type bridge
  ip address add "$NODE_IP/24" dev cni0
}

# add_user FILE USER GROUP
add_user() {
  local token
  token=$(openssl rand -hex 24)
  echo "$token,$2,$1,$3" >>tokens.csv
  cat >"$1.kubeconfig" <<END
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$API_IP", certificate-authority: ca.crt}}]
users: [{name: test, user: {token: "$token"}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
END
  chmod 600 "$1.kubeconfig"
}

start_control_plane() {
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=kubernetes \
    -keyout ca.key -out ca.crt 2>logs/openssl.log
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=kube-apiserver \
    -addext "subjectAltName=IP:$API_IP,DNS:kubernetes.default.svc" -addext basicConstraints=CA:FALSE \
    -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt 2>>logs/openssl.log
  openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
  add_user admin admin system:masters
  add_user manager system:kube-controller-manager system:authenticated
  add_user scheduler system:kube-scheduler system:authenticated
  add_user kubelet "system:node:$NODE" system:nodes

  start etcd --data-dir=/var/lib/etcd
  # With aggregator routing it calls webhooks at their pods' addresses.
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --bind-address="$API_IP" --advertise-address="$API_IP" --secure-port=443 \
    --service-cluster-ip-range=10.96.0.0/16 --enable-aggregator-routing=true \
    --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv \
    --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
    --kubelet-preferred-address-types=InternalIP
  await "the API server" kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig=manager.kubeconfig --secure-port=0 --leader-elect=false \
    --use-service-account-credentials --root-ca-file=ca.crt --flex-volume-plugin-dir=/var/lib/volume-plugins
  start kube-scheduler --kubeconfig=scheduler.kubeconfig --secure-port=0 --leader-elect=false
}

start_containerd() {
  mkdir cni
  cat >cni/bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "ipam": {
  "type": "host-local", "subnet": "${NODE_IP%.*}.0/24", "routes": [{"dst": "0.0.0.0/0", "gw": "$NODE_IP"}]}}]}
END
  cat >containerd.toml <<END
version = 2
state = "$PWD/containerd"
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
disable_apparmor = true
# runc then makes each container's cgroup by the caller's, not in a new tree at the host's root.
disable_cgroup = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni"}
END
  start containerd --config=containerd.toml
  await containerd ctr version
}

start_kubelet() {
  start kubelet --config=kubelet.yaml --kubeconfig=kubelet.kubeconfig --hostname-override="$NODE" --node-ip="$NODE_IP" "$@"
}

# restart_kubelet FLAGS...
restart_kubelet() {
  kill -TERM "${pids[kubelet]}"
  wait "${pids[kubelet]}" || true
  start_kubelet "$@"
}

builder() {
  # By default it leaves a lock file in /etc/cni.
  printf '[network]\nnetwork_config_dir = "/run/buildah-network"\n' >containers.conf
  CONTAINERS_CONF=$PWD/containers.conf buildah --storage-driver=vfs --root=/var/lib/buildah --runroot=/run/buildah "$@"
}

# build_image NAME ARGUMENTS...: builds an image, gives it to containerd and leaves it in $ARCHIVE.
build_image() {
  local name=$1
  shift
  rm -f "$ARCHIVE"
  {
    builder build --pull-never --isolation=chroot --tag="$name" "$@" &&
      builder push "$name" "docker-archive:$ARCHIVE:$name" &&
      ctr --namespace=k8s.io images import "$ARCHIVE"
  } &>>logs/images.log || fail "could not build $name: $(tail -n 3 logs/images.log)"
}

# image_of_folder NAME FOLDER INSTRUCTION
image_of_folder() {
  printf 'FROM scratch\nCOPY . /\nENV PATH=/bin\n%s\n' "$3" >"$2.Dockerfile"
  build_image "$1" --file="$2.Dockerfile" "$2"
}

build_busybox_images() {
  local applet
  install -D /bin/busybox busybox/bin/busybox
  for applet in sh sleep; do ln -s busybox "busybox/bin/$applet"; done
  image_of_folder localhost/pause:test busybox 'ENTRYPOINT ["/bin/sleep", "infinity"]'
  image_of_folder localhost/busybox:test busybox 'USER 65532'
}

build_scheduler_image() {
  local name=$1 file
  install -D bin/kube-scheduler scheduler/bin/kube-scheduler
  # It needs the loader, which ldd lists only for a program that also uses a library.
  for file in $(ldd /bin/sh bin/kube-scheduler | grep -o '/lib[^ ]*' | sort -u); do
    install -D "$file" "scheduler$file"
  done
  image_of_folder "$name" scheduler 'CMD ["kube-scheduler"]'
}
