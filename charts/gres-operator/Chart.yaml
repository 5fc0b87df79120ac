apiVersion: v2
name: gres-operator
description: Slurm's GPU reservations, budgets and tiered resources for Kubernetes
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
keywords: [gpu, slurm, reservation, scheduling]
annotations:
  artifacthub.io/license: Apache-2.0
