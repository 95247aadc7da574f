apiVersion: v2
name: brevet
description: Short-lived, single-audience, revocable tokens for Karmada and Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
# For sidecar containers and the sleep hook.
kubeVersion: ">=1.30.0-0"
keywords: [karmada, oidc, token-exchange]
annotations:
  licenses: Apache-2.0
