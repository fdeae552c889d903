image:
  # Build it from the Dockerfile, and push it to a registry of yours.
  repository: pult
  # Empty is the chart's appVersion. It may end in @sha256:….
  tag: ""
  pullPolicy: IfNotPresent
# Such as [{name: registry}].
imagePullSecrets: []

# For every pod. The rest of the restricted standard is not a setting. On OpenShift, set each to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

log:
  level: info
  format: json

# The operator runs Platforms and the other custom resources.
operator:
  enabled: true
  # Empty is the whole cluster. With a list, it has rights only there.
  watchNamespaces: []
  # How often it looks at a resource that has not changed.
  resync: 30s
  # What a Platform runs, unless it names images of its own. Empty is the operator's default.
  postgresImage: ""
  valkeyImage: ""
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  env: []
  # Every component takes these too: podAnnotations, podLabels, nodeSelector, tolerations, affinity,
  # topologySpreadConstraints, priorityClassName, imageTag.

# pult itself, without the operator.
server:
  enabled: false
  # A Secret of yours, with the keys master-key, admin-token and replica-token.
  secretName: ""
  database:
    # The Secret with a postgres:// URL. Empty is server.secretName.
    secretName: ""
    key: database-url
  # Marks this installation's objects, and must be unique in the cluster. Empty is the release's name.
  instance: ""
  # By which people and applications reach it. Empty is the Ingress's host, if there is one.
  publicUrl: ""
  # s3://BUCKET/PREFIX. Give the AWS_ variables in controlPlane.envFrom.
  blobs: ""
  backupTo: ""
  valkey:
    # The Secret with a redis:// URL, through which replicas share limits. Empty shares none.
    secretName: ""
    key: valkey-url

  # For every process, and for the migration.
  env: []
  volumes: []
  volumeMounts: []
  # For the api and the worker only.
  controlPlane:
    env: []
    envFrom: []
    serviceAccountAnnotations: {}

  shutdown:
    # How long a pod goes on serving after it is deleted, until every proxy has heard of that.
    delaySeconds: 10
    # How long open requests and streams then get.
    drainSeconds: 30

  # Lets it read the nodes' leases, to forget the replica of a pod that has vanished.
  readsNodeLeases: true

  agents:
    # Where agents' pods run. Empty is the release's namespace.
    namespace: ""

  runs:
    # Managed runs become pods beside the agents', and namespaces' admins may start them. It lets the server create pods there.
    pods: false

  migration:
    enabled: true
    # The Secret of a database user who may change the schema. Empty is the server's.
    databaseSecretName: ""
    # In an upgrade, an empty database is a slip in its URL. Turn this off to retry a first installation that failed.
    refusesEmptyDatabase: true
    # For the Job, such as Argo CD's hook and wave.
    annotations: {}
    deadlineSeconds: 600
    backoffLimit: 3
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 512Mi}

  api:
    replicas: 2
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 1Gi}
    service: {type: ClusterIP, annotations: {}}
  worker:
    replicas: 2
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 1Gi}
  gateway:
    replicas: 2
    resources:
      requests: {cpu: 250m, memory: 128Mi}
      limits: {memory: 1Gi}
    service: {type: ClusterIP, annotations: {}}
  registry:
    replicas: 2
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 512Mi}
    service: {type: ClusterIP, annotations: {}}

  # One host: /v1 goes to the gateways, /agent-registry to the registries, and the rest to the API.
  ingress:
    enabled: false
    host: ""
    className: ""
    tlsSecretName: ""
    annotations: {}

  # The Service RELEASE-mesh, on TCP 27199 of the API's pods, for hops that dial in.
  # A node that can reach the API needs none.
  mesh:
    enabled: false
    type: LoadBalancer
    # 0 lets the cluster choose.
    nodePort: 0
    # The networks that the load balancer admits, such as 192.0.2.0/24. Empty is all.
    sourceRanges: []
    annotations: {}

# What services and cluster profiles may do. By default, nothing.
services:
  # Whether to make the aggregated ClusterRole.
  clusterRole: true
  # Namespaces in which pult gets Kubernetes' role `admin`.
  namespaces: []
  # Who gets these rights besides the chart's own server, such as a Platform's account: [{namespace: ai, name: main-server}].
  serviceAccounts: []

# pult has, in the whole cluster, the rights of each ClusterRole with the label
# rbac.pult.dev/aggregate-to-services: "true", or with any one of these.
roleAggregateLabels: {}

# Needs the Prometheus operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  # The Secret with an admin's token, which the server's /metrics demands. The operator's needs none.
  tokenSecretName: ""
  tokenKey: token
