#!/bin/sh
# User data for an OpenStack or CloudStack image that has slurmd, munged with the cluster's key, and
# nft or iptables.
# shellcheck disable=SC1083 # dronekeeper fills in the braces
set -eu
PATH=$PATH:/usr/sbin:/sbin

# bar ADDRESS PORTS: lets only root connect there. What a container sends is forwarded and has no
# user, so none of that may pass.
bar() {
    case $1 in
    *:*) family=ip6 iptables=ip6tables && [ -e /proc/net/if_inet6 ] || return 0 ;;
    *) family=ip iptables=iptables ;;
    esac
    echo "table inet dronekeeper {
        chain output {
            type filter hook output priority 0;
            $family daddr $1 tcp dport { $2 } meta skuid != 0 reject with tcp reset
        }
        chain forward {
            type filter hook forward priority 0;
            $family daddr $1 tcp dport { $2 } drop
        }
    }" | nft -f - && return
    set -- -p tcp -d "$1" -m multiport --dports "$2"
    "$iptables" -w -I OUTPUT "$@" -m owner ! --uid-owner 0 -j REJECT --reject-with tcp-reset
    "$iptables" -w -t mangle -I FORWARD "$@" -j DROP
}

# The metadata service hands out this script, with any secret that you add to it, to whoever asks.
# If users cannot be barred from it, the script ends here, and the machine gets no job.
bar 169.254.169.254 80
bar fe80::a9fe:a9fe 80
# CloudStack serves it from the network's router, and the machine's password on a second port.
set -- {{ metadata_server? }}
if [ "${1:-none}" != none ]; then
    addresses=$(getent ahosts "$1") || { echo "cannot find the metadata server $1" >&2 && exit 1; }
    for address in $(echo "$addresses" | cut -d ' ' -f 1 | sort -u); do
        bar "$address" 80,8080
    done
fi

until munge -n >/dev/null 2>&1; do sleep 1; done
set -- {{ node_kind }} -N {{ node }} --conf-server {{ controller }}
case $1 in
dynamic) shift && exec slurmd "$@" -Z --conf {{ slurmd_conf }} ;;
declared) shift && exec slurmd "$@" -b ;;
esac
