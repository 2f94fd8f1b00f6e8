AWSTemplateFormatVersion: "2010-09-09"
Description: What ray_cluster.yaml needs - a firewall, two roles, a private bucket and a repository for the image.

Parameters:
  Vpc:
    Type: AWS::EC2::VPC::Id
    Description: A VPC with public subnets, from which the tracking server can be reached.
  Office:
    Type: String
    Description: The addresses that may open SSH, such as 203.0.113.7/32. No wider than /16.
    AllowedPattern: ^(\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2])$

Resources:
  Firewall:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: fewseg nodes
      VpcId: {Ref: Vpc}
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: Office}}
  AmongNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: {Ref: Firewall}, SourceSecurityGroupId: {Ref: Firewall}, IpProtocol: "-1"}

  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}
  Repository:
    Type: AWS::ECR::Repository
    Properties: {RepositoryName: fewseg}

  NodePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: [Fn::Sub: "${Bucket.Arn}"]
          - Effect: Allow
            Action: [s3:GetObject]
            Resource: [Fn::Sub: "${Bucket.Arn}/*"]
          - Effect: Allow
            Action: [s3:PutObject, s3:AbortMultipartUpload]
            Resource: [Fn::Sub: "${Bucket.Arn}/predictions/*"]
          - Effect: Allow
            Action: [ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource: [Fn::Sub: "${Repository.Arn}"]
          - Effect: Allow
            Action: [ecr:GetAuthorizationToken]
            Resource: ["*"]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: [sts:AssumeRole]}]
      ManagedPolicyArns: [Ref: NodePolicy]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: fewseg-worker, Roles: [Ref: WorkerRole]}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: [sts:AssumeRole]}]
      ManagedPolicyArns: [Ref: NodePolicy]
      Policies:
        - PolicyName: track # Only the head talks to MLflow.
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:PutObject, s3:AbortMultipartUpload]
                Resource: [Fn::Sub: "${Bucket.Arn}/artifacts/*"]
              - Effect: Allow
                Action: [ssm:GetParameter]
                Resource: [Fn::Sub: "arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/fewseg/tracking"]
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [ec2:DescribeInstances, ec2:DescribeInstanceTypes]
                Resource: ["*"]
              - Effect: Allow
                Action: [ec2:RunInstances]
                Resource: [Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"]
                Condition: {StringEquals: {aws:RequestTag/ray-cluster-name: fewseg}}
              - Effect: Allow # What a new instance is made of. It can have no firewall but ours.
                Action: [ec2:RunInstances]
                Resource:
                  - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/ray-autoscaler*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${Firewall}
                  - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*
                  - Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
              - Effect: Allow
                Action: [ec2:CreateTags]
                Resource: [Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"]
                Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: [Fn::Sub: "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"]
                Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: fewseg}}
              - Effect: Allow
                Action: [iam:PassRole]
                Resource: [Fn::Sub: "${WorkerRole.Arn}"]
              - Effect: Allow
                Action: [ssm:GetParameters]
                Resource: [Fn::Sub: "arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/deeplearning/*"]
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: fewseg-head, Roles: [Ref: HeadRole]}

Outputs:
  Registry:
    Value: {Fn::Sub: "${AWS::AccountId}.dkr.ecr.${AWS::Region}.${AWS::URLSuffix}"}
  SecurityGroup:
    Value: {Ref: Firewall}
  Bucket:
    Value: {Ref: Bucket}
