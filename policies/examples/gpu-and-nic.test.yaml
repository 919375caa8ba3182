version: 1
nodes:
  - name: a
    devices:
      - {name: gpu-0, attributes: {resource.kubernetes.io/pcieRoot: pci0}}
      - {name: gpu-1, attributes: {resource.kubernetes.io/pcieRoot: pci1}}
      - {name: eth0, driver: dra.net, attributes: {resource.kubernetes.io/pcieRoot: pci0, rdma: false}}
      - {name: ib0, driver: dra.net, attributes: {resource.kubernetes.io/pcieRoot: pci1, rdma: true}}
      - name: ib1
        driver: dra.net
        attributes: {resource.kubernetes.io/pcieRoot: pci1, rdma: true, mtu: 9000}
cases:
  - name: a GPU comes with the best RDMA NIC on its own root, or the pod waits
    pods:
      - name: worker
        replicas: 2
        devices: [{class: gpu.nvidia.com}, {class: dra.net}]
        matchAttribute: resource.kubernetes.io/pcieRoot
    expect:
      - {pod: worker-0, devices: [gpu-1, ib1]}
      - {pod: worker-1, message: had no free RDMA NIC}
