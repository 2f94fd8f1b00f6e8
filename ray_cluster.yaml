# An autoscaling AWS cluster: a CPU head and up to eight spot GPU workers. See docs/deploy.md.
# Create the stack in infra/aws.yaml first, then put its outputs in place of REGISTRY and SECURITY_GROUP.
cluster_name: fewseg
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1 # Named again in head_start_ray_commands.
  cache_stopped_nodes: false # A stopped node would keep its cache of scans.

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/fewseg:0.3.0
  container_name: fewseg
  pull_before_run: true
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # It keeps the runs and their checkpoints, and trains nothing.
    node_config:
      InstanceType: r6i.xlarge
      IamInstanceProfile: {Name: fewseg-head}
      <<: &node
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        # Without a group named here, Ray makes one that opens SSH to everyone.
        SecurityGroupIds: [SECURITY_GROUP]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1} # Stated, so that a job that could never fit is refused before any node starts.
    docker:
      worker_run_options: [--gpus all]
    node_config:
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: fewseg-worker}
      InstanceMarketOptions: {MarketType: spot}
      <<: *node

initialization_commands:
  - aws ecr get-login-password | docker login --username AWS --password-stdin REGISTRY

# The image has everything. Left out, these would default to installing a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The head fetches the MLFLOW_* variables itself: a file mount would put the password on every worker too.
head_start_ray_commands:
  - ray stop
  - >-
    tracking=$(python -c 'import boto3; print(boto3.client("ssm", "us-east-1").get_parameter(
    Name="/fewseg/tracking", WithDecryption=True)["Parameter"]["Value"])') &&
    set -a && eval "$tracking" && RAY_AUTH_MODE=token ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
