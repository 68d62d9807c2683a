#!/bin/sh
# User data for an OpenStack or CloudStack image that has slurmd, and munged with the cluster's key.
# shellcheck disable=SC1083 # dronekeeper fills in the braces
set -eu

until munge -n >/dev/null 2>&1; do sleep 1; done
set -- {{ node_kind }} -N {{ node }} --conf-server {{ controller }}
case $1 in
dynamic) shift && exec slurmd "$@" -Z --conf {{ slurmd_conf }} ;;
declared) shift && exec slurmd "$@" -b ;;
esac
