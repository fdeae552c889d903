{{- $name := printf "%s-services" (include "pult.clusterName" .) }}
{{- $labels := include "pult.labels" (dict "root" . "component" "services") }}
{{- $subjects := list }}
{{- if .Values.server.enabled }}
{{- $subjects = list (dict "kind" "ServiceAccount" "name" (printf "%s-server" .Release.Name) "namespace" .Release.Namespace) }}
{{- end }}
{{- range .Values.services.serviceAccounts }}
{{- $subjects = append $subjects (dict "kind" "ServiceAccount" "name" .name "namespace" .namespace) }}
{{- end }}
{{- if .Values.services.clusterRole }}
# It names no rules: Kubernetes fills them in, and an upgrade must not take them back.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.pult.dev/aggregate-to-services: "true"}
    {{- range $label, $value := .Values.roleAggregateLabels }}
    - matchLabels: {{ dict $label $value | toJson }}
    {{- end }}
{{- end }}
{{- if and .Values.services.clusterRole $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- if and .Values.services.namespaces (not $subjects) }}
{{- fail "services.namespaces gives rights to nobody; name a Platform's account in services.serviceAccounts" }}
{{- end }}
{{- range .Values.services.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
  {{- toYaml $subjects | nindent 2 }}
{{- end }}
