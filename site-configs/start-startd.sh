#!/bin/bash
# A pilot: runs as a job of an htcondor, slurm or moab site, and lends what it was given to your
# HTCondor pool. It takes no job that could outlast it, and lets no drain evict one.
#
#     start-startd.sh COLLECTOR [FILE...]
#
# It needs condor_master in PATH or /usr/sbin. Each FILE is HTCondor configuration of your pool:
# how to authenticate, CCB_ADDRESS if the host's nodes cannot be reached, a START of your own, and
#
#     DRONE_TIME_LIMIT = MaxRuntime     if you have set batch_system.time_limit
#     DRONE_RESTARTABLE_JOBS = true     if you have set demand.restartable_jobs
set -euo pipefail
began=$(date +%s)
collector=${1:?usage: start-startd.sh COLLECTOR [FILE...]}
master=$(PATH=$PATH:/usr/sbin command -v condor_master) || { echo 'condor_master is not in PATH' >&2 && exit 1; }
release=$(dirname "$(dirname "$(realpath "$master")")")
folder=$(mktemp -d "${_CONDOR_SCRATCH_DIR:-${TMPDIR:-/tmp}}/drone.XXXXXX")
trap 'rm -rf "$folder"' EXIT
chmod 755 "$folder"
mkdir "$folder"/{log,lock,spool,execute}

# What your files may change.
cat >"$folder/config" <<END
RELEASE_DIR = $release
LIBEXEC = \$(RELEASE_DIR)/libexec/condor
LOCAL_CONFIG_DIR =
USE_SHARED_PORT = false
use FEATURE: PartitionableSlot
START = true
DRONE_TIME_LIMIT = AllowedExecuteDuration
DRONE_RESTARTABLE_JOBS = false
END
for file in "${@:2}"; do echo "include : $(realpath "$file")"; done >>"$folder/config"

# What they may not. A drain evicts a job that has run for MAXJOBRETIREMENTTIME, so that is a year.
cat >>"$folder/config" <<END
COLLECTOR_HOST = $collector
LOCAL_DIR = $folder
LOG = $folder/log
LOCK = $folder/lock
RUN = $folder/lock
SPOOL = $folder/spool
EXECUTE = $folder/execute
DAEMON_LIST = MASTER STARTD
MASTER_NAME = $DRONE_ID
STARTD_NAME = $DRONE_ID
NUM_CPUS = $DRONE_CORES
MEMORY = $DRONE_MEMORY_MB
MAXJOBRETIREMENTTIME = 365 * 24 * 3600
DroneId = "$DRONE_ID"
DroneFeatures = "${DRONE_FEATURES:-}"
STARTD_ATTRS = \$(STARTD_ATTRS) DroneId DroneFeatures
END
((DRONE_GPUS == 0)) || echo 'use FEATURE: GPUs' >>"$folder/config"

# With demand.burst_partition, only the jobs that the manager has admitted may run here.
[[ ! ${DRONE_BURST_PARTITION:-} ]] ||
    echo "START = (\$(START)) && TARGET.DroneBurst =?= \"$DRONE_BURST_PARTITION\"" >>"$folder/config"

if [[ ${DRONE_WALLTIME:-} ]]; then
    end=$((began + DRONE_WALLTIME))
    # A Slurm host says so if it has granted less.
    ((${SLURM_JOB_END_TIME:-end} >= end)) || end=$SLURM_JOB_END_TIME
    # The margin is for this pilot's own start, and for the last job's transfers. The manager
    # leaves the same one, so it starts no pilot for a job that would then be turned away.
    margin=$((DRONE_WALLTIME / 10 < 120 ? DRONE_WALLTIME / 10 : 120))
    # A job without a limit makes START undefined, which turns it away too.
    cat >>"$folder/config" <<END
DroneEnd = $((end - margin))
STARTD_ATTRS = \$(STARTD_ATTRS) DroneEnd
if ! \$(DRONE_RESTARTABLE_JOBS)
    START = (\$(START)) && (\$(DRONE_TIME_LIMIT)) > 0 && time() + (\$(DRONE_TIME_LIMIT)) <= DroneEnd
endif
END
fi

# They describe the host's pool, and would outrank the file.
unset "${!_CONDOR_@}" "${!_condor_@}" CONDOR_INHERIT CONDOR_PRIVATE_INHERIT
export CONDOR_CONFIG=$folder/config
if ((EUID == 0)); then
    # Started by root, the daemons write their files as HTCondor's own user.
    owner=$("$release/bin/condor_config_val" CONDOR_IDS 2>/dev/null) || owner=condor
    chown "${owner/./:}" "$folder"/{log,lock,spool,execute}
fi
"$master" -f &
# On TERM, HTCondor would wait for its jobs until the host kills it, and their schedds would learn
# of that only when the jobs' leases run out. On QUIT it hands them back at once.
trap 'kill -QUIT $!; wait $!' TERM INT
wait $!
