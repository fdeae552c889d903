# A run may do nothing beyond its namespace but what its pipeline is granted.

kind: Pipeline
id: evaluation
description: Tests a model on a GPU machine, and keeps a report
grants:
  models: true
  machineLabels: pool=evaluation
---
kind: Machine
id: gpu-1
labels: {pool: evaluation}
