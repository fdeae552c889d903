{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- range $component := list "api" "worker" "gateway" "registry" }}
{{- $own := get $server $component }}
{{- $it := dict "root" $ "component" $component "own" $own }}
{{- $isControlPlane := has $component (list "api" "worker") }}
{{- $hasMesh := and (eq $component "api") ($server.mesh).enabled }}
{{- $env := include "pult.serverEnv" $ | fromYamlArray }}
{{- if ne $component "worker" }}
{{- $env = append $env (dict "name" "PULT_SHUTDOWN_DELAY" "value" (printf "%ds" (int $server.shutdown.delaySeconds))) }}
{{- end }}
{{- if $hasMesh }}
{{- $env = append $env (dict "name" "PULT_MESH_LISTEN" "value" "0.0.0.0:27199") }}
{{- end }}
{{- if $isControlPlane }}
{{- $env = concat $env (include "pult.controlPlaneEnv" $ | fromYamlArray) $server.env $server.controlPlane.env }}
{{- else }}
{{- $env = concat $env (include "pult.replicaEnv" $ | fromYamlArray) $server.env }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pult.metadata" $it | nindent 2 }}
spec:
  {{- if hasKey $own "replicas" }}
  replicas: {{ int $own.replicas }}
  {{- end }}
  # An old pod goes only when its successor is ready.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "pult.selector" $it | nindent 6 }}
  template:
    metadata:
      {{- include "pult.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "pult.podSpec" $it | nindent 6 }}
      {{- if $isControlPlane }}
      serviceAccountName: {{ $.Release.Name }}-server
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      {{- if not (hasKey $own "topologySpreadConstraints") }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "pult.selector" $it | nindent 14 }}
        {{- end }}
      {{- end }}
      # The rest is for delivering usage and giving back the lease.
      terminationGracePeriodSeconds: {{ add $server.shutdown.delaySeconds $server.shutdown.drainSeconds 20 }}
      containers:
        - args: {{ ternary (list "serve" "--role" $component) (list $component) $isControlPlane | toJson }}
          {{- include "pult.container" $it | nindent 10 }}
          {{- include "pult.listening" (dict "hasMesh" $hasMesh) | nindent 10 }}
          env:
            {{- include "pult.env" (concat $env ($own.env | default list)) | nindent 12 }}
          {{- if and $isControlPlane $server.controlPlane.envFrom }}
          envFrom:
            {{- toYaml $server.controlPlane.envFrom | nindent 12 }}
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/pult}
            - {name: tmp, mountPath: /tmp}
            {{- if $isControlPlane }}
            - {name: secrets, mountPath: /etc/pult/secrets, readOnly: true}
            {{- end }}
            {{- with $server.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if $isControlPlane }}
        - name: secrets
          secret:
            secretName: {{ include "pult.secretName" $ | quote }}
            items:
              {{- range list "master-key" "admin-token" "replica-token" }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- end }}
        {{- with $server.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "pult.metadata" $it | nindent 2 }}
  {{- with ($own.service).annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if eq $component "worker" }}
  clusterIP: None
  {{- else }}
  type: {{ $own.service.type }}
  {{- end }}
  selector:
    {{- include "pult.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 7400, targetPort: http}
{{- if or (not (hasKey $own "replicas")) (gt (int $own.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "pult.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "pult.selector" $it | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
