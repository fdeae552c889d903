{{- if .Values.server.enabled }}
{{- $it := dict "root" . "component" "server" }}
{{- if and .Values.operator.enabled (has .Release.Namespace (append .Values.services.namespaces (include "pult.agentNamespace" .))) }}
{{- fail "the server could run a pod as the operator; set operator.enabled=false, or keep server.agents.namespace and services.namespaces out of the release's namespace" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pult.metadata" $it | nindent 2 }}
  {{- with .Values.server.controlPlane.serviceAccountAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
# To see that a replica's pod is gone, so that withdrawals stop waiting for it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "pult.clusterName" . }}-replicas
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "pult.labels" $it | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "pult.clusterName" . }}-agents
  namespace: {{ include "pult.agentNamespace" . | quote }}
  labels:
    {{- include "pult.labels" $it | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [secrets, services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- if (.Values.server.runs).pods }}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
{{- $roles := dict "replicas" .Release.Namespace "agents" (include "pult.agentNamespace" .) }}
{{- if .Values.server.readsNodeLeases }}
{{- $_ := set $roles "nodes" "kube-node-lease" }}
---
# A pod that has vanished may still serve, unless its node is in touch.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "pult.clusterName" . }}-nodes
  namespace: kube-node-lease
  labels:
    {{- include "pult.labels" $it | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
{{- end }}
{{- range $role, $namespace := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "pult.clusterName" $ }}-{{ $role }}
  namespace: {{ quote $namespace }}
  labels:
    {{- include "pult.labels" $it | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "pult.clusterName" $ }}-{{ $role }}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-server, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
