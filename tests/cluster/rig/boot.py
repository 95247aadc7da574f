"""The node from inside: etcd, Kubernetes, containerd and DNS. node.py runs this in new namespaces."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from . import images
from .apiserver import PROGRAMS, Apiserver
from .kube import Kube, manifest
from .node import ADDRESS, ETCD, ETCD_TLS
from .shell import TOOLS, Word, run, script, start, until

PACKAGES = TOOLS / "node"
PODS = "10.244.0.0/24"
PAUSE = "brevet.test/pause:1"

ISOLATE = r"""
hostname node
mount --make-rprivate /
# crun refuses to see both versions of cgroups at once.
if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
for folder in $(findmnt -nlo TARGET -t cgroup,cgroup2); do mount -o remount,bind,ro "$folder"; done
# The kubelet insists on these values. It reads them from files here, and the machine keeps its own.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p .)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
printf 'nameserver %s\nsearch cluster.local\noptions ndots:5\n' "$ADDRESS" >resolv.conf
mount --bind resolv.conf /etc/resolv.conf
for folder in /run /var/log /var/lib/cni /var/lib/kubelet; do
  mkdir -p $folder
  mount -t tmpfs tmpfs $folder
done
# Where systemd-resolved runs, the file is a link into the folder that was just covered.
if [ ! -e /etc/resolv.conf ]; then install -D resolv.conf "$(readlink -m /etc/resolv.conf)"; fi
mount --make-rshared /
ip link set lo up
ip link add node type bridge
ip address add "$ADDRESS/24" dev node
ip link set node up
ip route add default dev node
"""

CONTAINERD = """
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{packages}/usr/lib/cni", conf_dir = "{folder}/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{BinaryName = "{folder}/bin/runtime"}}
"""

KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    # How soon a changed Secret or ConfigMap reaches a pod. The default is a minute.
    "syncFrequency": "5s",
    "staticPodPath": "/run/static-pods",
    "fileCheckFrequency": "2s",
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "failCgroupV1": False,
    "oomScoreAdj": 0,
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    # No image could be pulled again, and a full disk is the machine's affair.
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "1Mi"},
    "localStorageCapacityIsolation": False,
    "volumePluginDir": "/run/volume-plugins",
    "featureGates": {"KubeletInUserNamespace": True},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


def boot(folder: Path) -> None:
    def service(program: Word, *flags: Word) -> subprocess.Popen[bytes]:
        return start(program, *flags, log=folder / f"log/{Path(program).name}.log")

    os.chdir(folder)
    use_packages(folder)
    script(ISOLATE, env={"ADDRESS": ADDRESS})
    write_configs(folder)
    host = Apiserver("host", folder, 6443)
    kubeconfig = f"--kubeconfig={host.kube.kubeconfig}"
    tls = [f"--cert-file={host.serving.cert}", f"--key-file={host.serving.key}", f"--trusted-ca-file={host.ca.cert}"]
    urls = [f"--listen-client-urls={ETCD},{ETCD_TLS}", f"--advertise-client-urls={ETCD}"]
    service("etcd", "--data-dir=etcd", "--unsafe-no-fsync", *urls, *tls)
    service("containerd", "--config=containerd.toml")
    only_ours = ["--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/", f"--addn-hosts={folder}/hosts"]
    dns = service("dnsmasq", "--keep-in-foreground", "--user=root", "--pid-file=", *only_ours)
    # Nothing taints the node, so no pod is evicted when a busy machine makes the kubelet late.
    host.start("--kubelet-preferred-address-types=InternalIP", "--disable-admission-plugins=TaintNodesByCondition")
    host.start_controllers("*,-node-lifecycle-controller")
    until("containerd answers", lambda: run("ctr", "version"))
    images.load_as(PAUSE, {}, ["/bin/sleep", "infinity"], "65535")
    service(PROGRAMS / "kube-scheduler", kubeconfig, "--leader-elect=false", "--secure-port=0")
    # Each of these would be a setting of the whole machine.
    untouched = [
        "oom-score-adj",
        "conntrack-max-per-core",
        "conntrack-tcp-timeout-established",
        "conntrack-tcp-timeout-close-wait",
    ]
    service(PROGRAMS / "kube-proxy", kubeconfig, f"--cluster-cidr={PODS}", *(f"--{flag}=0" for flag in untouched))
    folders = [f"--root-dir={folder}/kubelet", f"--cert-dir={folder}/kubelet-pki"]
    service(PROGRAMS / "kubelet", kubeconfig, "--config=kubelet.json", f"--node-ip={ADDRESS}", *folders)
    add_storage(host.kube, folder / "volumes")
    until("the node is Ready", lambda: host.kube("wait node/node --for condition=Ready --timeout 10s"))
    until("the controllers run", lambda: host.kube("get serviceaccount/default configmap/kube-root-ca.crt"))
    (folder / "ready").touch()
    while True:
        publish_names(folder, dns)
        time.sleep(1)


def use_packages(folder: Path) -> None:
    """Makes the unpacked Debian packages usable where they are."""
    (folder / "bin").mkdir()
    for name in ("iptables", "iptables-save", "iptables-restore"):
        (folder / "bin" / name).symlink_to(PACKAGES / "usr/sbin/xtables-nft-multi")
    (folder / "bin/runtime").write_text('#!/bin/sh\nexec crun --cgroup-manager=disabled "$@"\n')
    (folder / "bin/runtime").chmod(0o755)
    programs = [folder / "bin", *(PACKAGES / name for name in ("usr/bin", "usr/sbin", "bin"))]
    os.environ["PATH"] = ":".join([*map(str, programs), os.environ["PATH"]])
    os.environ["LD_LIBRARY_PATH"] = images.LIBRARY_PATH
    os.environ["XTABLES_LIBDIR"] = str(next(PACKAGES.glob("usr/lib/*/xtables")))


def write_configs(folder: Path) -> None:
    (folder / "cni").mkdir()
    (folder / "hosts").touch()
    addresses = {"type": "host-local", "subnet": PODS, "dataDir": f"{folder}/addresses"}
    bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    (folder / "cni/pods.conflist").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}))
    (folder / "containerd.toml").write_text(CONTAINERD.format(folder=folder, packages=PACKAGES, pause=PAUSE))
    Path(KUBELET["staticPodPath"]).mkdir()
    (folder / "kubelet.json").write_text(json.dumps(KUBELET))


def add_storage(kube: Kube, folder: Path) -> None:
    """A default storage class. A volume serves only one claim, so there are enough for many runs on a kept node."""
    storage = manifest("storage.k8s.io/v1", "StorageClass", "local", provisioner="kubernetes.io/no-provisioner")
    storage["metadata"]["annotations"] = {"storageclass.kubernetes.io/is-default-class": "true"}
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volumes = []
    for name in (f"local-{number}" for number in range(20)):
        (folder / name).mkdir(parents=True)
        spec = {
            "storageClassName": "local",
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(folder / name)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        }
        volumes.append(manifest("v1", "PersistentVolume", name, spec=spec))
    kube.apply(storage, *volumes)


def publish_names(folder: Path, dns: subprocess.Popen[bytes]) -> None:
    """Gives dnsmasq the address of each Service, until the watch ends."""
    line = r'jsonpath={.spec.clusterIP} {.metadata.name}.{.metadata.namespace}.svc.cluster.local{"\n"}'
    addresses: dict[str, str] = {}
    with subprocess.Popen(["kubectl", "get", "services", "-A", "--watch", "-o", line], stdout=subprocess.PIPE) as watch:
        for event in watch.stdout or []:
            address, _, name = event.decode().rstrip().partition(" ")
            if address in ("", "None"):
                continue
            addresses[name] = address
            (folder / "hosts.new").write_text("".join(f"{ip} {name}\n" for name, ip in addresses.items()))
            (folder / "hosts.new").replace(folder / "hosts")
            dns.send_signal(signal.SIGHUP)


if __name__ == "__main__":
    boot(Path(sys.argv[1]))
