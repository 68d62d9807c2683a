#!/bin/bash
# A pilot: runs as a job on the host cluster, or on a spare server, and lends what it was given to
# your own cluster as a node.
#
#     pilot.sh CONTROLLER[:PORT]
#
# It needs slurmd of your cluster's release, a munged with your cluster's key at the socket that
# your slurm.conf names, and to be your SlurmdUser. If that is not root, only that user's jobs run.
set -euo pipefail
controller=${1:?usage: pilot.sh CONTROLLER[:PORT]}

# A host that preempts us signals every process, your users' jobs too, and slurmd would report those
# as failed. As process 1 of a namespace we take all of them down at once by exiting, so that Slurm
# sees a lost node instead, and requeues them. The manager requeues any that were reported first.
namespace=(unshare --pid --mount-proc --kill-child)
if (($$ != 1)) && "${namespace[@]}" true 2>/dev/null; then
    exec "${namespace[@]}" "$0" "$@"
fi
trap 'kill $!; exit 143' TERM

# They describe the host cluster, and would lead slurmd and its jobs there.
unset "${!SLURM_@}" "${!SLURMD_@}" "${!SBATCH_@}" "${!SRUN_@}"

# With power saving slurm.conf declares the node, and -b says that it has booted.
how=(-Z --conf "$DRONE_SLURMD_CONF")
[[ $DRONE_NODE_KIND == dynamic ]] || how=(-b)
slurmd -D "${how[@]}" -N "$DRONE_NODE_NAME" --conf-server "$controller" &
wait $!
