version: 1
nodes: [{name: a, cpu: 8, memory: 32Gi}]
cases:
  - name: a namespace that came first does not take everything
    pods:
      - {name: flood, namespace: one, replicas: 8, cpu: 1, age: 1h}
      - {name: late, namespace: two, replicas: 8, cpu: 1}
    expect:
      - {pod: flood, placed: 4}
      - {pod: late, placed: 4}
  - name: a namespace is judged by what it uses most
    nodes: [{name: a, cpu: 8, memory: 32Gi, gpu: 4}]
    pods:
      - {name: train, namespace: gpu, node: a, gpu: 3}
      - {name: cache, namespace: memory, node: a, memory: 16Gi}
      - {name: web, namespace: cpu, node: a, cpu: 2}
      - {name: third, namespace: gpu}
      - {name: second, namespace: memory}
      - {name: first, namespace: cpu}
    expect: [{order: [first, second, third]}]
  - name: priority comes first, and age breaks ties
    pods:
      - {name: running, namespace: one, node: a, cpu: 4}
      - {name: new, namespace: two}
      - {name: old, namespace: three, age: 5min}
      - {name: urgent, namespace: one, priority: 10}
    expect: [{order: [urgent, old, new]}]
