version: 1
nodes:
  - {name: a-unlabelled}
  - {name: b-on-demand, labels: {pool: on-demand}}
  - {name: c-spot, labels: {pool: spot}}
  - {name: d-reserved, labels: {pool: reserved}}
cases:
  - name: each pool fills before the next
    pods: [{name: job, replicas: 7, cpu: 4}]
    expect:
      - {pod: [job-0, job-1], node: d-reserved}
      - {pod: [job-2, job-3], node: c-spot}
      - {pod: [job-4, job-5], node: b-on-demand}
      - {pod: job-6, node: a-unlabelled}
  - name: a small pod still gets what a large one could not use
    pods: [{name: running, node: d-reserved, cpu: 7}, {name: large, cpu: 4}, {name: small, cpu: 1}]
    expect:
      - {pod: large, node: c-spot}
      - {pod: small, node: d-reserved}
