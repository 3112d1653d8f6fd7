# For Ray's cluster launcher, on AWS. From the top of the repository: ray up deploy/ray-cluster.yaml
# The launcher copies your Ray token to every node.
cluster_name: greenroom
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: learner
available_node_types:
  learner:
    resources: {CPU: 0} # Actors stay off it, so those that wait make the cluster grow.
    node_config:
      InstanceType: g5.2xlarge
      # Ray's default is Ubuntu 18.04, too old for TensorFlow's wheels and its CUDA. This has NVIDIA's driver.
      # The head's role needs ssm:GetParameters to look it up for workers; or write the id itself here.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 256}}
  actors:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      InstanceType: c6i.4xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/greenroom: .
rsync_exclude: ["**/.git"]
rsync_filter: [.gitignore]

setup_commands:
  - python3 -m pip install --user uv
  - test -d ~/venv || python3 -m uv venv --seed --python 3.14 ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0' >>~/.bashrc
head_setup_commands:
  - cd ~/greenroom && ~/venv/bin/pip install --constraint constraints.txt '.[s3,gpu]' boto3
worker_setup_commands:
  - cd ~/greenroom && ~/venv/bin/pip install --constraint constraints.txt .

# The launcher runs these again to restart a node. The machines are the cluster's own, so `ray stop` is safe.
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_JOB_STOP_WAIT_TIME_S=60 ray start --head --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address $RAY_HEAD_IP:6379
