# The server as a provider. Its endpoint is the address and the port in machine.yaml.

kind: Provider
id: gpu-1
adapter: openai
endpoint: http://192.0.2.10:8080/v1
credentialFrom: {env: INFERENCE_KEY}
---
kind: Model
id: private-chat
gatewayName: private/chat
providerId: gpu-1
upstreamModel: chat
---
kind: Tier
id: inference
requestsPerMinute: 600
tokensPerMinute: 200000
