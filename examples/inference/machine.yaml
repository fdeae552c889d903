# The GPU server. Change its address, and the settings.

kind: Machine
id: gpu-1
role: inference
labels: {serves: chat}
capabilities:
  - name: llama.cpp
settings:
  inference:
    program: /usr/local/bin/llama-server
    weights: /var/lib/models/chat.gguf
    port: 8080
    options: [--n-gpu-layers, all]
---
# The server listens on this address, which pult's gateways must reach.
kind: Nic
id: gpu-1.eth0
machineId: gpu-1
addresses: [192.0.2.10]
