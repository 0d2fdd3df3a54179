apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: { clientCAFile: /run/cluster/pki/ca.crt }
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /run/volume-plugins
makeIPTablesUtilChains: false
nodeStatusUpdateFrequency: 4s
podPidsLimit: 4096
# The disk is the machine's, and may well be fuller than a node's. Images could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 100Mi }
