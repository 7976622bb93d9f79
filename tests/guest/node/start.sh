#!/bin/sh
# start.sh ADDRESS NAME: makes this guest a node, from the files that node.py put in the working
# folder. Then it runs each script that appears there as `request`, until there is a file `stop`.
set -eu

address=$1
name=$2

ip address add "$address/24" dev eth0
ip link set eth0 up
# The root is an overlay, which cannot hold the upper layer of a container's.
for folder in /var/lib/containerd /var/lib/kubelet /var/lib/cbpfprof /var/log; do
    mkdir -p $folder
    mount -t tmpfs -o mode=755 tmpfs $folder
done

containerd --config containerd.toml >containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 $!
    sleep 1
done
for image in images/*.tar; do
    ctr --connect-timeout 5m -n k8s.io images import \
        --base-name "docker.io/library/$(basename "$image" .tar)" "$image"
done
kubelet --config kubelet.json --kubeconfig kubeconfig --hostname-override "$name" \
    --node-ip "$address" >kubelet.log 2>&1 &

until [ -e stop ]; do
    if [ -e request ]; then
        mv request running
        sh -e running >output 2>&1 && result=succeeded || result=failed
        mv output "$result"
    fi
    sleep 1
done
