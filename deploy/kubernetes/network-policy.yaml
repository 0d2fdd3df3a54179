# Sandboxes get no network. Their model traffic and allowed hosts go through the exec stream.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cloche-deny-all
spec:
  podSelector:
    matchLabels: { dev.cloche.role: sandbox }
  policyTypes: [Ingress, Egress]
---
# cloche tests that policy with two pods that run no commands. They may reach each other, and they
# accept a sandbox's connection, so that only the sandbox's own policy can be what stops it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cloche-probe
spec:
  podSelector:
    matchLabels: { dev.cloche.role: probe }
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{ port: 7683 }]
  egress:
    - to:
        - podSelector:
            matchLabels: { dev.cloche.role: probe }
      ports: [{ port: 7683 }]
