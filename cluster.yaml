# A Ray cluster on AWS for rulray. docs/operations.md says what to create first and what to replace here.
cluster_name: rulray
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: eu-west-1
  cache_stopped_nodes: false  # spot instances cannot be stopped
  # Nodes are reached at their private addresses, from inside the VPC or over a VPN.
  use_internal_ips: true

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The head runs drivers only, and is the one node that is not a spot instance.
    resources: {CPU: 0}
    max_workers: 0
    node_config:
      InstanceType: m7i.xlarge
      # Both are given, so Ray makes no security group of its own, which would open port 22 to the world.
      SecurityGroupIds: &groups [sg-REPLACE]
      SubnetIds: &subnets [subnet-REPLACE]
      ImageId: &image ami-REPLACE  # Ubuntu 26.04, which has Python 3.14, with NVIDIA drivers
      IamInstanceProfile: {Name: rulray-head}
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}
  cpu:
    resources: {CPU: 16}
    min_workers: 0
    max_workers: 20
    node_config: &worker
      InstanceType: m7i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      SecurityGroupIds: *groups
      SubnetIds: *subnets
      ImageId: *image
      IamInstanceProfile: {Name: rulray-worker}
      MetadataOptions: *metadata
      BlockDeviceMappings: *disks
  gpu:
    resources: {CPU: 8, GPU: 1}
    min_workers: 0
    max_workers: 4
    node_config:
      <<: *worker
      InstanceType: g6.2xlarge

file_mounts:
  ~/rulray: .
cluster_synced_files: []
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update && sudo apt-get install -y python3-venv
  # A node that starts months after the head must get the same versions, or Ray refuses it.
  - python3 -m venv ~/venv && ~/venv/bin/pip install -c ~/rulray/constraints.txt ~/rulray
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc

# Ray's default would install the newest boto3, whose botocore the pinned aiobotocore cannot use.
head_setup_commands:
  - ~/venv/bin/pip install -c ~/rulray/constraints.txt boto3

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
