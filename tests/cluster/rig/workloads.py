"""A tenant's Deployment on the control plane, and its way to the members."""

from dataclasses import dataclass

from . import images
from .kube import Json, Kube, deployment, manifest
from .shell import TIMEOUT, until


@dataclass(frozen=True)
class Workload:
    control_plane: Kube
    namespace: str
    name: str = "web"

    def propagate(self, *members: str) -> None:
        """Makes the Deployment, and a policy that gives each of these members a copy."""
        spec = {
            "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name}],
            "placement": {"clusterAffinity": {"clusterNames": members}},
        }
        policy = manifest("policy.karmada.io/v1alpha1", "PropagationPolicy", self.name, self.namespace, spec=spec)
        self.control_plane.apply(policy, self._deployment("first"))

    def change(self, version: str) -> None:
        self.control_plane.apply(self._deployment(version))

    def arrives(self, member: Kube, version: str = "first", seconds: float = TIMEOUT) -> None:
        def is_there() -> bool:
            pod = member.get(f"-n {self.namespace} deployment {self.name}")["spec"]["template"]["spec"]
            return pod["containers"][0]["env"][0]["value"] == version

        until(f"the version {version} of {self.name} is in {member.kubeconfig}", is_there, seconds)

    def _deployment(self, version: str) -> Json:
        container = {"name": "idle", "image": images.idle(), "env": [{"name": "VERSION", "value": version}]}
        return deployment(self.name, self.namespace, {"containers": [container]})
