#!/bin/bash
# User data for an EC2 drone: joins Slurm under its node's name, and powers the machine off (which
# terminates it) if it cannot, or once it has been cut off from Slurm with no job.
#
# The image needs slurmd, scontrol, munge and curl; for `munge_secret`, the AWS CLI too.
# dronekeeper replaces each word in double braces with one quoted word. Anyone who may describe the
# instance can read user data, so no secret belongs in here.
# shellcheck disable=SC1083,SC2034,SC2288 # the braces are not the shell's
read_values() {
    set -- {{controller}} {{munge_secret?}} {{hook?}} {{cut_off_seconds?}}
    controller=$1             # slurmctld, as host or host:port
    munge_secret=$2           # a Secrets Manager id; without one, the image must hold the key
    hook=$3                   # a program in the image that sets up mounts and users
    cut_off_seconds=${4:-900} # longer than a restart of slurmctld may take

    set -- {{first_drone}} {{machine_type}} {{cores}} {{memory_mb}} {{gpus}} {{features}} {{slurmd_conf}}
    first_drone=$1
    export DRONE_MACHINE_TYPE=$2 DRONE_CORES=$3 DRONE_MEMORY_MB=$4 DRONE_GPUS=$5 DRONE_FEATURES=$6
    export DRONE_SLURMD_CONF=$7

    read -ra slots <<<{{nodes}} # with power saving, the nodes that slurm.conf declares
}

log() { printf '%(%FT%T%z)T dronekeeper: %s\n' -1 "$*"; }

metadata() {
    local endpoint=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254} token
    local ask=(curl --silent --show-error --fail --noproxy '*' --max-time 5 --retry 5 --retry-connrefused)
    token=$("${ask[@]}" -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "${endpoint%/}/latest/api/token") &&
        "${ask[@]}" -H "X-aws-ec2-metadata-token: $token" "${endpoint%/}/latest/meta-data/$1"
}

# All instances of one launch get the same user data. Their ids count up from the first one's.
find_name() {
    local index
    index=$(metadata ami-launch-index) && [[ $index =~ ^[0-9]+$ ]] || return
    printf -v DRONE_ID '%s-%010x' "${first_drone%-*}" $(((0x${first_drone##*-} + index) % (1 << 40)))
    export DRONE_ID DRONE_NODE_NAME=${slots[index]:-$DRONE_ID} DRONE_NODE_KIND=dynamic
    ((${#slots[@]} == 0)) || DRONE_NODE_KIND=declared
}

start_munge() {
    local key=/etc/munge/munge.key region
    if [[ $munge_secret ]]; then
        # Through a pipe, so that the key shows in no argument list.
        region=$(metadata placement/region) &&
            install -m 400 -o munge -g munge /dev/null "$key" &&
            aws secretsmanager get-secret-value --region "$region" --secret-id "$munge_secret" \
                --query SecretBinary --output text | base64 --decode >"$key" || return
    fi
    [[ -s $key ]] || { log "there is no munge key in $key"; return 1; }
    if [[ -d /run/systemd/system ]]; then
        systemctl restart munge
    else
        install -d -m 755 -o munge -g munge /run/munge &&
            setpriv --reuid munge --regid munge --init-groups munged
    fi
}

# slurmd exits if the controller is away just then, and may crash later.
keep_slurmd_running() {
    local how=(-Z --conf "$DRONE_SLURMD_CONF")
    # -b tells Slurm that this is the machine that it has asked for.
    [[ $DRONE_NODE_KIND == dynamic ]] || how=(-b)
    while :; do
        slurmd -D -N "$DRONE_NODE_NAME" --conf-server "$controller" "${how[@]}"
        log "slurmd exited with $?"
        # Said again, it would requeue the node's jobs, or pass this machine off as its successor.
        [[ $DRONE_NODE_KIND == dynamic ]] || how=()
        sleep 5
    done
}

# A step's daemon lives as long as its job, also while that is suspended or slurmd is down.
has_job() { grep -qsa "^slurmstepd: \[" /proc/[0-9]*/cmdline; }

is_in_touch() {
    local record
    record=$(SLURM_CONF_SERVER=$controller timeout 60 scontrol --oneliner show node "$DRONE_NODE_NAME" 2>/dev/null) &&
        [[ $record == *" State="* && $record != *NOT_RESPONDING* && ! $record =~ POWER(ED|ING)_DOWN ]]
}

power_off_when_cut_off() {
    local last_sign=$SECONDS pause=$((cut_off_seconds < 150 ? 1 : 30))
    while sleep "$pause"; do
        if has_job || is_in_touch; then
            last_sign=$SECONDS
        elif ((SECONDS - last_sign >= cut_off_seconds)); then
            log "cut off from Slurm for ${cut_off_seconds}s with no job; powering off"
            poweroff
        fi
    done
}

give_up() {
    log "$1; powering off"
    poweroff
    exit 1
}

main() {
    set -o pipefail
    PATH=$PATH:/usr/sbin:/sbin:/usr/local/sbin:/usr/local/bin
    # The loops below outlive this script, and cloud-init waits for whoever holds its output.
    exec </dev/null >>/var/log/dronekeeper-boot.log 2>&1
    read_values
    [[ $cut_off_seconds =~ ^[1-9][0-9]*$ ]] || give_up "cut_off_seconds is not a number"
    find_name || give_up "the launch index is not to be had"
    # Started first, so that it also ends a boot that hangs.
    power_off_when_cut_off &
    start_munge || give_up "munge did not start"
    [[ -z $hook ]] || "$hook" || give_up "the hook $hook failed"
    keep_slurmd_running &
    log "started slurmd as $DRONE_NODE_NAME"
}

main
