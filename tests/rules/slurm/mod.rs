//! Slurm's own words and files.

mod import;
mod preemption;
mod sbatch;
mod scontrol;
mod topology;
