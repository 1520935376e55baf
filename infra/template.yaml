AWSTemplateFormatVersion: "2010-09-09"
Description: Mayfly, a serverless SQL warehouse

# `mayfly deploy` makes two stacks from this template. The first, with no Bucket, holds only the bucket, and outlives
# `mayfly destroy`. The package is uploaded to that bucket, and the second stack holds everything else.

Metadata:
  cfn-lint:
    # It checks the empty default of SecurityGroups in the branch that HasVpc then leaves out.
    config: {ignore_checks: [W1033]}

Parameters:
  Bucket:
    Description: The warehouse's bucket. If this is empty, the stack makes one and nothing else.
    Type: String
    Default: ""
  KmsKey:
    Description: The ARN of the KMS key that encrypts the bucket's new objects. If this is empty, S3 uses its own.
    Type: String
    Default: ""
  PackageKey:
    Description: The zipped function binary, in the bucket
    Type: String
    Default: functions.zip
  Architecture:
    Description: What the function binary was built for
    Type: String
    Default: x86_64
    AllowedValues: [x86_64, arm64]
  QueryDefinitionKey:
    Description: query.asl.json, in the bucket
    Type: String
    Default: query.asl.json
  MaintainDefinitionKey:
    Description: maintain.asl.json, in the bucket
    Type: String
    Default: maintain.asl.json
  LoadDefinitionKey:
    Description: load.asl.json, in the bucket
    Type: String
    Default: load.asl.json
  Timer:
    Description: Whether pipelines are started and load jobs swept, once a minute
    Type: String
    Default: "on"
    AllowedValues: ["on", "off"]
  WatchedBuckets:
    Description: Buckets whose events start load jobs, separated by commas; "*" for all, and empty for OutsideBuckets
    Type: String
    Default: ""
    AllowedPattern: "\\*|[a-z0-9.,-]*"
  MaintainSchedule:
    Description: When upkeep runs, as an EventBridge schedule expression, or "never"
    Type: String
    Default: rate(1 hour)
    AllowedPattern: never|(rate|cron)\(.+\)
  Revision:
    Description: Differs whenever the functions' code or settings do, so that new versions are published
    Type: String
    Default: ""
  TokenHash:
    Description: SHA-256 of the admin token, in hexadecimal
    Type: String
    Default: ""
    NoEcho: true
  OutsideBuckets:
    Description: Other buckets that statements may read and write, separated by commas
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9.,-]*"
  OutsideRoles:
    Description: ARNs of the roles that statements may name in IAM_ROLE, separated by commas
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9:/+=.@_,-]*"
  OutsideSecrets:
    Description: ARNs of the secrets that external schemas may name, separated by commas
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9:/+=.@_!,-]*"
  OutsideFunctions:
    Description: ARNs of the Lambda functions that external functions may call, separated by commas
    Type: String
    Default: ""
    AllowedPattern: "[A-Za-z0-9:_,-]*"
  Subnets:
    Description: Subnets for the functions that reach databases and brokers, separated by commas
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9,-]*"
  SecurityGroups:
    Description: Those functions' security groups, separated by commas
    Type: String
    Default: ""
    AllowedPattern: "[a-z0-9,-]*"
  MemoryMb:
    Description: Memory of each function
    Type: Number
    Default: 2048
    MinValue: 512
    MaxValue: 10240
  HandoverMs:
    Description: How long the API's function works on a request before it leaves it to the state machine
    Type: Number
    Default: 10000
    MinValue: 0
    MaxValue: 20000
  Prices:
    Description: Prices that differ from the built-in ones, as JSON
    Type: String
    Default: "{}"
  LogDays:
    Description: How long the functions' logs are kept
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653]

Conditions:
  IsData: !Equals [!Ref Bucket, ""]
  IsCompute: !Not [!Condition IsData]
  HasKmsKey: !Not [!Equals [!Ref KmsKey, ""]]
  HasOutsideBuckets: !Not [!Equals [!Ref OutsideBuckets, ""]]
  HasOutsideRoles: !Not [!Equals [!Ref OutsideRoles, ""]]
  HasOutsideSecrets: !Not [!Equals [!Ref OutsideSecrets, ""]]
  HasOutsideFunctions: !Not [!Equals [!Ref OutsideFunctions, ""]]
  HasVpc: !Not [!Equals [!Ref Subnets, ""]]
  HasTimer: !Equals [!Ref Timer, "on"]
  WatchesAll: !Equals [!Ref WatchedBuckets, "*"]
  WatchesOutsideBuckets: !Equals [!Ref WatchedBuckets, ""]
  IsScheduled: !Not [!Equals [!Ref MaintainSchedule, never]]

Resources:
  DataBucket:
    Type: AWS::S3::Bucket
    Condition: IsData
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKmsKey
            # With a bucket key S3 does not ask KMS at every request.
            - {BucketKeyEnabled: true, ServerSideEncryptionByDefault: {SSEAlgorithm: aws:kms, KMSMasterKeyID: !Ref KmsKey}}
            - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # Age says nothing about whether any other object is needed, so those are left to garbage collection.
      LifecycleConfiguration:
        Rules:
          - Id: expire-work
            Status: Enabled
            Prefix: warehouse/work/
            ExpirationInDays: 1
          - Id: expire-cache
            Status: Enabled
            Prefix: warehouse/cache/
            ExpirationInDays: 1

  DataBucketPolicy:
    Type: AWS::S3::BucketPolicy
    Condition: IsData
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref DataBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: TlsOnly
            Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt DataBucket.Arn, !Sub "${DataBucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  Logs:
    Type: AWS::Logs::LogGroup
    Condition: IsCompute
    Properties:
      LogGroupName: !Sub /aws/lambda/${AWS::StackName}
      RetentionInDays: !Ref LogDays

  # What any function needs to run a task. No function can write its own code, and only upkeep's can delete from the warehouse.
  TaskPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: IsCompute
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn
          # Without this S3 answers 403, not 404, for a key that does not exist.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/*
          - Effect: Allow
            Action: s3:PutObject
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/data/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/sequences/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/temp/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/work/*
          - !If
            - HasOutsideBuckets
            - Effect: Allow
              Action: [s3:ListBucket, s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
              # "a,b" becomes the ARNs of a, a/*, b and b/*.
              Resource: !Split
                - ","
                - !Sub
                  - arn:*:s3:::${Buckets},arn:*:s3:::${Objects}/*
                  - Buckets: !Join [",arn:*:s3:::", !Split [",", !Ref OutsideBuckets]]
                    Objects: !Join ["/*,arn:*:s3:::", !Split [",", !Ref OutsideBuckets]]
            - !Ref AWS::NoValue
          - !If
            - HasKmsKey
            - {Effect: Allow, Action: [kms:Decrypt, kms:GenerateDataKey], Resource: !Ref KmsKey}
            - !Ref AWS::NoValue
          - !If
            - HasOutsideRoles
            - {Effect: Allow, Action: sts:AssumeRole, Resource: !Split [",", !Ref OutsideRoles]}
            - !Ref AWS::NoValue
          - !If
            - HasOutsideFunctions
            - {Effect: Allow, Action: lambda:InvokeFunction, Resource: !Split [",", !Ref OutsideFunctions]}
            - !Ref AWS::NoValue

  # Workers do not get this one.
  CommitPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: IsCompute
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:PutObject
            Resource:
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/cache/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/control/workgroups/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/head
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/history/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/iceberg/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/log/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/meta/*
              - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/share/*
          - !If
            - HasOutsideSecrets
            - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Split [",", !Ref OutsideSecrets]}
            - !Ref AWS::NoValue
          # Lambda makes a function's network interfaces in the function's name.
          - !If
            - HasVpc
            - Effect: Allow
              Action:
                - ec2:AssignPrivateIpAddresses
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
            - !Ref AWS::NoValue
          # For the files that an UNLOAD replaces.
          - !If
            - HasOutsideBuckets
            - Effect: Allow
              Action: s3:DeleteObject
              Resource: !Split
                - ","
                - !Sub
                  - arn:*:s3:::${Objects}/*
                  - Objects: !Join ["/*,arn:*:s3:::", !Split [",", !Ref OutsideBuckets]]
            - !Ref AWS::NoValue

  # For the query state machine, and for a worker that leads a group. By name, since the functions refer to their role.
  CallWorkersPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: IsCompute
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: lambda:InvokeFunction
            Resource:
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-work:*
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-work2:*
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-work3:*
              - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-work4:*

  PlanRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [!Ref TaskPolicy, !Ref CommitPolicy]

  PlanFunction:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-plan
      Handler: plan
      Role: !GetAtt PlanRole.Arn
      VpcConfig: !If
        - HasVpc
        - {SubnetIds: !Split [",", !Ref Subnets], SecurityGroupIds: !Split [",", !Ref SecurityGroups]}
        - !Ref AWS::NoValue
      Timeout: 900
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "10240"

  WorkRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [!Ref TaskPolicy, !Ref CallWorkersPolicy]

  # The four are the same. Each has its own warm sandboxes, and a task goes to the one that its files hash to.
  WorkFunction:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-work
      Handler: work
      Role: !GetAtt WorkRole.Arn
      Timeout: 900
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "10240"

  Work2Function:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-work2
      Handler: work
      Role: !GetAtt WorkRole.Arn
      Timeout: 900
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "10240"

  Work3Function:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-work3
      Handler: work
      Role: !GetAtt WorkRole.Arn
      Timeout: 900
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "10240"

  Work4Function:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-work4
      Handler: work
      Role: !GetAtt WorkRole.Arn
      Timeout: 900
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "10240"

  MergeRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [!Ref TaskPolicy, !Ref CommitPolicy]

  MergeFunction:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-merge
      Handler: merge
      Role: !GetAtt MergeRole.Arn
      VpcConfig: !If
        - HasVpc
        - {SubnetIds: !Split [",", !Ref Subnets], SecurityGroupIds: !Split [",", !Ref SecurityGroups]}
        - !Ref AWS::NoValue
      Timeout: 900
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "10240"

  # A stored plan means something only to the build that made it. The state machine therefore names versions, and an
  # update keeps the old ones for the executions that are still using the old definition.
  PlanVersion:
    Type: AWS::Lambda::Version
    Condition: IsCompute
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FunctionName: !Ref PlanFunction
      Description: !Ref Revision

  WorkVersion:
    Type: AWS::Lambda::Version
    Condition: IsCompute
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FunctionName: !Ref WorkFunction
      Description: !Ref Revision

  Work2Version:
    Type: AWS::Lambda::Version
    Condition: IsCompute
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FunctionName: !Ref Work2Function
      Description: !Ref Revision

  Work3Version:
    Type: AWS::Lambda::Version
    Condition: IsCompute
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FunctionName: !Ref Work3Function
      Description: !Ref Revision

  Work4Version:
    Type: AWS::Lambda::Version
    Condition: IsCompute
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FunctionName: !Ref Work4Function
      Description: !Ref Revision

  MergeVersion:
    Type: AWS::Lambda::Version
    Condition: IsCompute
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FunctionName: !Ref MergeFunction
      Description: !Ref Revision

  QueryRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: states.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      ManagedPolicyArns: [!Ref CallWorkersPolicy, !Ref RunQueryPolicy]
      Policies:
        - PolicyName: invoke
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource:
                  - !Sub ${PlanFunction.Arn}:*
                  - !Sub ${MergeFunction.Arn}:*

  QueryStateMachine:
    Type: AWS::StepFunctions::StateMachine
    Condition: IsCompute
    Properties:
      StateMachineName: !Sub ${AWS::StackName}-query
      StateMachineType: STANDARD
      RoleArn: !GetAtt QueryRole.Arn
      DefinitionS3Location: {Bucket: !Ref Bucket, Key: !Ref QueryDefinitionKey}
      DefinitionSubstitutions:
        Plan: !Ref PlanVersion
        Work: !Ref WorkVersion
        Work2: !Ref Work2Version
        Work3: !Ref Work3Version
        Work4: !Ref Work4Version
        Merge: !Ref MergeVersion

  MaintainRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [!Ref TaskPolicy, !Ref CommitPolicy]
      Policies:
        - PolicyName: upkeep
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/control/upkeep
              # Not `head`, and not the old versions that a bucket with versioning keeps.
              - Effect: Allow
                Action: s3:DeleteObject
                Resource:
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/cache/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/data/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/history/days/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/history/journal/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/history/loads/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/iceberg/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/log/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/meta/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/sequences/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/share/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/temp/*
                  - !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/work/*

  MaintainFunction:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-maintain
      Handler: maintain
      Role: !GetAtt MaintainRole.Arn
      VpcConfig: !If
        - HasVpc
        - {SubnetIds: !Split [",", !Ref Subnets], SecurityGroupIds: !Split [",", !Ref SecurityGroups]}
        - !Ref AWS::NoValue
      Timeout: 900
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "10240"

  # What its steps pass to each other is in this build's encoding too.
  MaintainVersion:
    Type: AWS::Lambda::Version
    Condition: IsCompute
    DeletionPolicy: Delete
    UpdateReplacePolicy: Retain
    Properties:
      FunctionName: !Ref MaintainFunction
      Description: !Ref Revision

  # For the machines that hand statements to the query state machine. It does so itself when its history fills up.
  RunQueryPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: IsCompute
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: states:StartExecution
            Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-query
          # Step Functions needs the rest to wait for an execution's end.
          - Effect: Allow
            Action: [states:DescribeExecution, states:StopExecution]
            Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-query:*
          - Effect: Allow
            Action: [events:PutTargets, events:PutRule, events:DescribeRule]
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/StepFunctionsGetEventsForStepFunctionsExecutionRule

  MaintainMachineRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: states.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      ManagedPolicyArns: [!Ref RunQueryPolicy]
      Policies:
        - PolicyName: invoke
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !Sub ${MaintainFunction.Arn}:*

  MaintainStateMachine:
    Type: AWS::StepFunctions::StateMachine
    Condition: IsCompute
    Properties:
      StateMachineName: !Sub ${AWS::StackName}-maintain
      StateMachineType: STANDARD
      RoleArn: !GetAtt MaintainMachineRole.Arn
      DefinitionS3Location: {Bucket: !Ref Bucket, Key: !Ref MaintainDefinitionKey}
      DefinitionSubstitutions:
        Maintain: !Ref MaintainVersion
        QueryMachine: !Ref QueryStateMachine

  ScheduleRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: events.amazonaws.com}, Action: sts:AssumeRole}]
      Policies:
        - PolicyName: start-upkeep
          PolicyDocument:
            Version: "2012-10-17"
            Statement: [{Effect: Allow, Action: states:StartExecution, Resource: !Ref MaintainStateMachine}]

  Schedule:
    Type: AWS::Events::Rule
    Condition: IsCompute
    Properties:
      Name: !Sub ${AWS::StackName}-maintain
      ScheduleExpression: !If [IsScheduled, !Ref MaintainSchedule, rate(1 day)]
      State: !If [IsScheduled, ENABLED, DISABLED]
      Targets:
        - Id: maintain
          Arn: !Ref MaintainStateMachine
          RoleArn: !GetAtt ScheduleRole.Arn

  LoadRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [!Ref TaskPolicy, !Ref CommitPolicy]
      Policies:
        - PolicyName: dispatch
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: states:StartExecution
                # By name, since the machine refers to the function.
                Resource: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-load

  # It only decides what is due, and records stopped queries. The query state machine runs the statements.
  LoadFunction:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-load
      Handler: load
      Role: !GetAtt LoadRole.Arn
      VpcConfig: !If
        - HasVpc
        - {SubnetIds: !Split [",", !Ref Subnets], SecurityGroupIds: !Split [",", !Ref SecurityGroups]}
        - !Ref AWS::NoValue
      Timeout: 900
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "512"
          MAYFLY_STATE_MACHINE: !Sub arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-load

  LoadMachineRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: states.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}
      ManagedPolicyArns: [!Ref RunQueryPolicy]
      Policies:
        - PolicyName: invoke-and-announce
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: lambda:InvokeFunction
                Resource: !GetAtt LoadFunction.Arn
              - Effect: Allow
                Action: events:PutEvents
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
                Condition:
                  StringEquals: {events:source: mayfly}

  LoadStateMachine:
    Type: AWS::StepFunctions::StateMachine
    Condition: IsCompute
    Properties:
      StateMachineName: !Sub ${AWS::StackName}-load
      StateMachineType: STANDARD
      RoleArn: !GetAtt LoadMachineRole.Arn
      DefinitionS3Location: {Bucket: !Ref Bucket, Key: !Ref LoadDefinitionKey}
      DefinitionSubstitutions:
        Load: !GetAtt LoadFunction.Arn
        QueryMachine: !Ref QueryStateMachine

  # Both rules call the function and not the machine: an execution costs a hundred times as much as finding nothing to do.
  TimerRule:
    Type: AWS::Events::Rule
    Condition: IsCompute
    DependsOn: LoadStateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-timer
      ScheduleExpression: cron(* * * * ? *)
      State: !If [HasTimer, ENABLED, DISABLED]
      Targets: [{Id: load, Arn: !GetAtt LoadFunction.Arn}]

  TimerPermission:
    Type: AWS::Lambda::Permission
    Condition: IsCompute
    Properties:
      FunctionName: !Ref LoadFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt TimerRule.Arn

  FilesRule:
    Type: AWS::Events::Rule
    Condition: IsCompute
    DependsOn: LoadStateMachine
    Properties:
      Name: !Sub ${AWS::StackName}-files
      EventPattern:
        source: [aws.s3]
        detail-type: [Object Created]
        detail:
          bucket:
            name: !If
              - WatchesAll
              - [{anything-but: !Ref Bucket}]
              - !Split [",", !If [WatchesOutsideBuckets, !Ref OutsideBuckets, !Ref WatchedBuckets]]
      Targets: [{Id: load, Arn: !GetAtt LoadFunction.Arn}]

  FilesPermission:
    Type: AWS::Lambda::Permission
    Condition: IsCompute
    Properties:
      FunctionName: !Ref LoadFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt FilesRule.Arn

  # Stopping an execution does not stop the functions that it has called.
  StoppedRule:
    Type: AWS::Events::Rule
    Condition: IsCompute
    Properties:
      Name: !Sub ${AWS::StackName}-stopped
      EventPattern:
        source: [aws.states]
        detail-type: [Step Functions Execution Status Change]
        detail:
          status: [ABORTED, FAILED, TIMED_OUT]
          stateMachineArn: [!Ref QueryStateMachine]
      Targets: [{Id: load, Arn: !GetAtt LoadFunction.Arn}]

  StoppedPermission:
    Type: AWS::Lambda::Permission
    Condition: IsCompute
    Properties:
      FunctionName: !Ref LoadFunction
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt StoppedRule.Arn

  ApiRole:
    Type: AWS::IAM::Role
    Condition: IsCompute
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      ManagedPolicyArns: [!Ref TaskPolicy, !Ref CommitPolicy]
      Policies:
        - PolicyName: hand-over
          PolicyDocument:
            Version: "2012-10-17"
            Statement: [{Effect: Allow, Action: states:StartExecution, Resource: !Ref QueryStateMachine}]
        - PolicyName: count-sign-ins
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:PutObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/warehouse/control/logins/*

  ApiFunction:
    Type: AWS::Lambda::Function
    Condition: IsCompute
    Properties:
      FunctionName: !Sub ${AWS::StackName}-api
      Handler: api
      Role: !GetAtt ApiRole.Arn
      VpcConfig: !If
        - HasVpc
        - {SubnetIds: !Split [",", !Ref Subnets], SecurityGroupIds: !Split [",", !Ref SecurityGroups]}
        - !Ref AWS::NoValue
      Timeout: 29
      Runtime: provided.al2023
      Architectures: [!Ref Architecture]
      Code: {S3Bucket: !Ref Bucket, S3Key: !Ref PackageKey}
      MemorySize: !Ref MemoryMb
      EphemeralStorage: {Size: 10240}
      LoggingConfig: {LogGroup: !Ref Logs}
      Environment:
        Variables:
          MAYFLY_WAREHOUSE: !Sub s3://${Bucket}/warehouse
          MAYFLY_REVISION: !Ref Revision
          MAYFLY_PRICES: !Ref Prices
          MAYFLY_DISK_MB: "10240"
          MAYFLY_TOKEN_HASH: !Ref TokenHash
          MAYFLY_STATE_MACHINE: !Ref QueryStateMachine
          MAYFLY_HANDOVER_MS: !Ref HandoverMs
          AWS_LAMBDA_HTTP_IGNORE_STAGE_IN_PATH: "true"

  Gateway:
    Type: AWS::ApiGateway::RestApi
    Condition: IsCompute
    Properties:
      Name: !Ref AWS::StackName
      EndpointConfiguration: {Types: [REGIONAL]}

  GatewayPaths:
    Type: AWS::ApiGateway::Resource
    Condition: IsCompute
    Properties:
      RestApiId: !Ref Gateway
      ParentId: !GetAtt Gateway.RootResourceId
      PathPart: "{proxy+}"

  GatewayMethod:
    Type: AWS::ApiGateway::Method
    Condition: IsCompute
    Properties:
      RestApiId: !Ref Gateway
      ResourceId: !Ref GatewayPaths
      HttpMethod: ANY
      AuthorizationType: NONE  # The function checks the bearer token.
      Integration:
        Type: AWS_PROXY
        IntegrationHttpMethod: POST
        Uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2015-03-31/functions/${ApiFunction.Arn}/invocations

  GatewayDeployment:
    Type: AWS::ApiGateway::Deployment
    Condition: IsCompute
    DependsOn: GatewayMethod
    Properties:
      RestApiId: !Ref Gateway

  GatewayStage:
    Type: AWS::ApiGateway::Stage
    Condition: IsCompute
    Properties:
      RestApiId: !Ref Gateway
      DeploymentId: !Ref GatewayDeployment
      StageName: mayfly
      # Bounds what strangers can make the function spend on turning them away.
      MethodSettings:
        - {ResourcePath: "/*", HttpMethod: "*", ThrottlingRateLimit: 500, ThrottlingBurstLimit: 1000}

  GatewayPermission:
    Type: AWS::Lambda::Permission
    Condition: IsCompute
    Properties:
      FunctionName: !Ref ApiFunction
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Gateway}/mayfly/*

Outputs:
  Bucket:
    Condition: IsData
    Value: !Ref DataBucket
  Endpoint:
    Condition: IsCompute
    Value: !Sub https://${Gateway}.execute-api.${AWS::Region}.${AWS::URLSuffix}/${GatewayStage}
  GatewayPath:
    Description: Where an emulator serves the API
    Condition: IsCompute
    Value: !Sub /_aws/execute-api/${Gateway}/${GatewayStage}
  StateMachine:
    Condition: IsCompute
    Value: !Ref QueryStateMachine
  MaintainMachine:
    Condition: IsCompute
    Value: !Ref MaintainStateMachine
  LoadMachine:
    Condition: IsCompute
    Value: !Ref LoadStateMachine
