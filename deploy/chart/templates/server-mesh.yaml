{{- if and .Values.server.enabled (.Values.server.mesh).enabled }}
{{- $mesh := .Values.server.mesh }}
{{- $type := $mesh.type | default "LoadBalancer" }}
{{- if and $mesh.sourceRanges (ne $type "LoadBalancer") }}
{{- fail "server.mesh.sourceRanges is only for the type LoadBalancer" }}
{{- end }}
{{- if and $mesh.nodePort (eq $type "ClusterIP") }}
{{- fail "server.mesh.nodePort is only for the types NodePort and LoadBalancer" }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "pult.metadata" (dict "root" . "component" "mesh") | nindent 2 }}
  {{- with $mesh.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $type }}
  {{- with $mesh.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "pult.selector" (dict "root" . "component" "api") | nindent 4 }}
  ports:
    - name: mesh
      port: 27199
      targetPort: mesh
      {{- with $mesh.nodePort }}
      nodePort: {{ int . }}
      {{- end }}
{{- end }}
