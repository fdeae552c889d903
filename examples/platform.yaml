# A small platform that needs no model server. With `pult serve` running:
#
#   pult apply -f examples/platform.yaml
#   pult key create search --owner service:search --tier standard --model chat
#   pult agent publish examples/flows/assistant.json --id assistant --version 1.0.0

kind: Tier
id: standard
displayName: Standard
requestsPerMinute: 600
tokensPerMinute: 200000
---
# Answers with the text that it was sent. For a real model, replace the adapter with:
#
#   adapter: openai
#   endpoint: http://127.0.0.1:8080/v1
#   credentialFrom: {env: UPSTREAM_API_KEY}
kind: Provider
id: local
adapter: echo
---
kind: Model
id: chat
gatewayName: chat # what callers put in "model"
providerId: local
upstreamModel: echo # what the provider calls it
price: {input: 0.15, output: 0.6} # for a million tokens
labels:
  team: platform
---
# Lets published agents use the model.
kind: AgentPublicationPolicy
desiredState: enabled
tierId: standard
modelIds:
  - chat
