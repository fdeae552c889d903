//! The Kubernetes operator and its custom resources.
