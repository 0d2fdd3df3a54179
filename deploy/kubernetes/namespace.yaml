# Whoever can create pods in a namespace can read its secrets. So this one holds the sandboxes alone.
apiVersion: v1
kind: Namespace
metadata:
  name: cloche
  labels:
    pod-security.kubernetes.io/enforce: restricted
