"""The job attributes that have a field of their own, spelt and explained as in HTCondor's manual."""

from archiver.records.fields import (
    Clause,
    Count,
    Date,
    Duration,
    Fields,
    Flag,
    Integer,
    Keyword,
    Keywords,
    Kibibytes,
    Label,
    Opaque,
    Quantity,
    Real,
    Seconds,
    Unsearched,
)


class IdentityAttributes(Fields):
    """Who submitted what."""

    GlobalJobId: Keyword = None
    Owner: Keyword = None
    User: Keyword = None
    OsUser: Keyword = None
    NTDomain: Keyword = None
    AccountingGroup: Keyword = None
    AcctGroup: Keyword = None
    AcctGroupUser: Keyword = None
    ProjectName: Keyword = None
    SubmitterGroup: Keyword = None
    SubmitterNegotiatingGroup: Keyword = None
    SubmitterGlobalJobId: Keyword = None
    JobBatchName: Keyword = None
    JobBatchId: Keyword = None
    JobDescription: Keyword = None
    MyType: Keyword = None
    TargetType: Keyword = None
    CondorVersion: Keyword = None
    CondorPlatform: Keyword = None
    SubmitVersion: Keyword = None
    JobSubmitFile: Keyword = None
    FileSystemDomain: Keyword = None
    Cmd: Keyword = None
    Args: Keyword = None
    Arguments: Keyword = None
    Iwd: Keyword = None
    RemoteIwd: Keyword = None
    OSHomeDir: Keyword = None
    In: Keyword = None
    Out: Keyword = None
    Err: Keyword = None
    UserLog: Keyword = None
    NotifyUser: Keyword = None
    HookKeyword: Keyword = None
    ConcurrencyLimits: Keyword = None
    AuthTokenSubject: Keyword = None
    AuthTokenIssuer: Keyword = None
    AuthTokenGroups: Keyword = None
    AuthTokenScopes: Keyword = None
    AuthTokenId: Keyword = None
    X509UserProxy: Keyword = None
    X509UserProxySubject: Keyword = None
    X509UserProxyEmail: Keyword = None
    X509UserProxyVOName: Keyword = None
    X509UserProxyFirstFQAN: Keyword = None
    X509UserProxyFQAN: Keyword = None
    SubmitEventNotes: Unsearched = None
    SubmitEventNotesAttrs: Unsearched = None
    SubmitEventUserNotes: Unsearched = None
    EmailAttributes: Unsearched = None
    JobAdInformationAttrs: Unsearched = None
    AutoClusterAttrs: Unsearched = None
    ScitokensFile: Unsearched = None
    JobStarterLog: Unsearched = None
    ClusterId: Count = None
    ProcId: Count = None
    JobUniverse: Count = None
    JobSubmitMethod: Count = None
    JobNotification: Count = None
    TotalSubmitProcs: Count = None
    DelegateJobGSICredentialsLifetime: Count = None
    JobPrio: Integer = None
    AutoClusterId: Integer = None
    WindowsMajorVersion: Integer = None
    WindowsMinorVersion: Integer = None
    WindowsBuildNumber: Integer = None
    NiceUser: Flag = None
    Nonessential: Flag = None
    SubmitterAutoregroup: Flag = None
    Absent: Flag = None
    X509UserProxyExpiration: Date = None


class RequestAttributes(Fields):
    """What the job asked for, and its policies. Memory is in MiB, and disk in KiB."""

    RequestCpus: Quantity = None
    RequestGPUs: Quantity = None
    RequestMemory: Quantity = None
    RequestDisk: Quantity = None
    GPUsMinMemory: Quantity = None
    GPUsMinCapability: Quantity = None
    GPUsMaxCapability: Quantity = None
    GPUsMinRuntime: Count = None
    MinHosts: Count = None
    MaxHosts: Count = None
    OrigMaxHosts: Count = None
    AllowedExecuteDuration: Count = None
    AllowedJobDuration: Count = None
    JobLeaseDuration: Count = None
    JobMaxVacateTime: Count = None
    MaxJobRetirementTime: Count = None
    KeepClaimIdle: Count = None
    KillSigTimeout: Count = None
    NextJobStartDelay: Count = None
    DeferralPrepTime: Count = None
    DeferralWindow: Count = None
    StackSize: Count = None
    SuccessCheckpointExitCode: Count = None
    SuccessCheckpointExitSignal: Count = None
    CoreSize: Integer = None
    JobMaterializePaused: Integer = None
    MaxTransferInputMB: Integer = None
    MaxTransferOutputMB: Integer = None
    Rank: Real = None
    Requirements: Flag = None
    RequireGPUs: Flag = None
    PeriodicHold: Flag = None
    PeriodicRelease: Flag = None
    PeriodicRemove: Flag = None
    PeriodicVacate: Flag = None
    OnExitHold: Flag = None
    OnExitRemove: Flag = None
    LeaveJobInQueue: Flag = None
    OtherJobRemoveRequirements: Clause = None
    WantContainer: Flag = None
    WantDocker: Flag = None
    WantGracefulRemoval: Flag = None
    WantFTOnCheckpoint: Flag = None
    EncryptExecuteDirectory: Flag = None
    ExecuteDirWasEncrypted: Flag = None
    EraseOutputAndErrorOnRestart: Flag = None
    IwdFlushNFSCache: Flag = None
    SuccessCheckpointExitBySignal: Flag = None
    ContainerImage: Keyword = None
    ContainerImageSource: Keyword = None
    ContainerTargetDir: Keyword = None
    DockerImage: Keyword = None
    RequestedChroot: Keyword = None
    ParallelShutdownPolicy: Keyword = None
    KillSig: Label = None
    HoldKillSig: Label = None
    RemoveKillSig: Label = None
    CronMinute: Label = None
    CronHour: Label = None
    CronDayOfMonth: Label = None
    CronMonth: Label = None
    CronDayOfWeek: Label = None
    DESIRED_Sites: Keywords = None
    DeferralTime: Date = None


class StatusAttributes(Fields):
    """Where the job ran, and how it ended."""

    JobStatus: Count = None
    LastJobStatus: Count = None
    CurrentHosts: Count = None
    ExitSignal: Count = None
    HoldReasonCode: Count = None
    LastHoldReasonCode: Count = None
    VacateReasonCode: Count = None
    JobRunCount: Count = None
    NumJobStarts: Count = None
    NumShadowStarts: Count = None
    NumShadowExceptions: Count = None
    NumJobMatches: Count = None
    NumJobCompletions: Count = None
    NumJobReconnects: Count = None
    NumJobCoolDowns: Count = None
    NumRestarts: Count = None
    NumCkpts: Count = None
    NumHolds: Count = None
    NumSystemHolds: Count = None
    NumVacates: Count = None
    NumVacatesPreExecution: Count = None
    NumPids: Count = None
    TotalSuspensions: Count = None
    TotalJobReconnectAttempts: Count = None
    JobCurrentReconnectAttempt: Count = None
    ProvisionerState: Count = None
    ExitCode: Integer = None
    ExitStatus: Integer = None
    HoldReasonSubCode: Integer = None
    LastHoldReasonSubCode: Integer = None
    VacateReasonSubCode: Integer = None
    ExitBySignal: Flag = None
    JobCoreDumped: Flag = None
    TerminationPending: Flag = None
    ExitReason: Keyword = None
    HoldReason: Keyword = None
    LastHoldReason: Keyword = None
    ReleaseReason: Keyword = None
    RemoveReason: Keyword = None
    VacateReason: Keyword = None
    LastRejMatchReason: Keyword = None
    LastShadowException: Keyword = None
    RemoteHost: Keyword = None
    LastRemoteHost: Keyword = None
    AllRemoteHosts: Keyword = None
    RemotePool: Keyword = None
    LastRemotePool: Keyword = None
    StartdPrincipal: Keyword = None
    ToE: Opaque = None
    NumHoldsByReason: Opaque = None
    NumVacatesByReason: Opaque = None
    NumVacatesByReasonPreExecution: Opaque = None
    QDate: Date = None
    FirstJobMatchDate: Date = None
    LastMatchTime: Date = None
    LastRejMatchTime: Date = None
    ShadowBday: Date = None
    JobStartDate: Date = None
    JobLastStartDate: Date = None
    JobCurrentStartDate: Date = None
    JobCurrentStartExecutingDate: Date = None
    JobDisconnectedDate: Date = None
    JobCoolDownExpiration: Date = None
    LastJobLeaseRenewal: Date = None
    LastSuspensionTime: Date = None
    LastVacateTime: Date = None
    CompletionDate: Date = None
    EnteredCurrentStatus: Date = None
    JobFinishedHookDone: Date = None
    EpochWriteDate: Date = None
    StdoutMtime: Date = None
    StderrMtime: Date = None


class UsageAttributes(Fields):
    """What the job used. Times are in seconds, `MemoryUsage` in MiB, and the other sizes in KiB."""

    RemoteWallClockTime: Duration = None
    LastRemoteWallClockTime: Duration = None
    RemoteUserCpu: Quantity = None
    RemoteSysCpu: Quantity = None
    CumulativeRemoteUserCpu: Quantity = None
    CumulativeRemoteSysCpu: Quantity = None
    LocalUserCpu: Quantity = None
    LocalSysCpu: Quantity = None
    CommittedSlotTime: Quantity = None
    CumulativeSlotTime: Quantity = None
    CumulativeTransferTime: Duration = None
    CpusUsage: Quantity = None
    GPUsUsage: Quantity = None
    GPUsAverageUsage: Quantity = None
    GPUsMemoryUsage: Quantity = None
    IOWait: Quantity = None
    CommittedTime: Duration = None
    CommittedSuspensionTime: Duration = None
    CumulativeSuspensionTime: Duration = None
    MemoryUsage: Quantity = None
    CpusProvisioned: Quantity = None
    GPUsProvisioned: Quantity = None
    MemoryProvisioned: Quantity = None
    DiskProvisioned: Quantity = None
    ActivationDuration: Seconds = None
    ActivationSetupDuration: Seconds = None
    ActivationExecutionDuration: Seconds = None
    ActivationTeardownDuration: Seconds = None
    InitialWaitDuration: Seconds = None
    ResidentSetSize: Kibibytes = None
    ResidentSetSize_RAW: Kibibytes = None
    ProportionalSetSizeKb: Count = None
    ProportionalSetSizeKb_RAW: Count = None
    ImageSize: Count = None
    ImageSize_RAW: Count = None
    DiskUsage: Kibibytes = None
    DiskUsage_RAW: Kibibytes = None
    ExecutableSize: Count = None
    ExecutableSize_RAW: Count = None
    ScratchDirFileCount: Count = None
    BlockReads: Count = None
    BlockWrites: Count = None
    BlockReadKbytes: Count = None
    BlockWriteKbytes: Count = None
    RecentBlockReads: Count = None
    RecentBlockWrites: Count = None
    RecentBlockReadKbytes: Count = None
    RecentBlockWriteKbytes: Count = None


class TransferAttributes(Fields):
    """Files moved to and from the job."""

    BytesSent: Quantity = None
    BytesRecvd: Quantity = None
    TransferInputSizeMB: Count = None
    NumInputTransferStarts: Count = None
    NumOutputTransferStarts: Count = None
    ShouldTransferFiles: Keyword = None
    WhenToTransferOutput: Keyword = None
    OutputDestination: Keyword = None
    OutputDirectory: Keyword = None
    CheckpointDestination: Keyword = None
    TransferInput: Unsearched = None
    TransferOutput: Unsearched = None
    TransferOutputRemaps: Unsearched = None
    TransferCheckpoint: Unsearched = None
    TransferPlugins: Unsearched = None
    WantTransferPluginMethods: Unsearched = None
    SpooledOutputFiles: Unsearched = None
    TransferIn: Flag = None
    TransferOut: Flag = None
    TransferErr: Flag = None
    TransferExecutable: Flag = None
    TransferContainer: Flag = None
    TransferQueued: Flag = None
    TransferringInput: Flag = None
    TransferringOutput: Flag = None
    StreamOut: Flag = None
    StreamErr: Flag = None
    SpoolOnEvict: Flag = None
    PreserveRelativeExecutable: Flag = None
    PreserveRelativePaths: Flag = None
    TransferInputStats: Opaque = None
    TransferOutputStats: Opaque = None
    TransferInputFileCounts: Opaque = None
    JobCurrentStartTransferInputDate: Date = None
    JobCurrentFinishTransferInputDate: Date = None
    JobCurrentStartTransferOutputDate: Date = None
    JobCurrentFinishTransferOutputDate: Date = None
    TransferInQueued: Date = None
    TransferInStarted: Date = None
    TransferInFinished: Date = None
    TransferOutQueued: Date = None
    TransferOutStarted: Date = None
    TransferOutFinished: Date = None
    StageInStart: Date = None
    StageInFinish: Date = None
    StageOutStart: Date = None
    StageOutFinish: Date = None


class DagAttributes(Fields):
    """DAGMan's nodes, and the DAGMan job itself."""

    DAGManJobId: Count = None
    DAGManNodeRetry: Count = None
    DAG_Status: Count = None
    DAG_NodesTotal: Count = None
    DAG_NodesDone: Count = None
    DAG_NodesFailed: Count = None
    DAG_NodesFutile: Count = None
    DAG_NodesQueued: Count = None
    DAG_NodesReady: Count = None
    DAG_NodesUnready: Count = None
    DAG_NodesPrerun: Count = None
    DAG_NodesPostrun: Count = None
    DAG_JobsSubmitted: Count = None
    DAG_JobsIdle: Count = None
    DAG_JobsHeld: Count = None
    DAG_JobsRunning: Count = None
    DAG_JobsCompleted: Count = None
    DAGMan_MaxJobs: Integer = None
    DAGMan_MaxIdle: Integer = None
    DAGMan_MaxPreScripts: Integer = None
    DAGMan_MaxPostScripts: Integer = None
    DAGMan_MaxHoldScripts: Integer = None
    DAGMan_MaxSubmitsPerInterval: Integer = None
    DAGNodeName: Keyword = None
    DAGParentNodeNames: Unsearched = None
    DAGManNodesLog: Unsearched = None
    DAGManNodesMask: Unsearched = None
    DAG_InRecovery: Flag = None
    DAGLifetimeJob: Flag = None
    DAG_AdUpdateTime: Date = None


class GridAttributes(Fields):
    """Grid, cloud and virtual machine universes."""

    GridResource: Keyword = None
    GridJobId: Keyword = None
    BatchProject: Keyword = None
    BatchQueue: Keyword = None
    EC2AmiID: Keyword = None
    EC2ElasticIp: Keyword = None
    EC2InstanceName: Keyword = None
    EC2InstanceType: Keyword = None
    EC2KeyPair: Keyword = None
    EC2RemoteVirtualMachineName: Keyword = None
    EC2SpotRequestID: Keyword = None
    EC2StatusReasonCode: Keyword = None
    GceImage: Keyword = None
    GceMachineType: Keyword = None
    VM_MACAddr: Keyword = None
    GridJobStatus: Label = None
    EC2SpotPrice: Label = None
    BatchExtraSubmitArgs: Unsearched = None
    CloudLabelNames: Unsearched = None
    EC2BlockDeviceMapping: Unsearched = None
    EC2IamProfileArn: Unsearched = None
    EC2IamProfileName: Unsearched = None
    EC2KeyPairFile: Unsearched = None
    EC2ParameterNames: Unsearched = None
    EC2SecurityGroups: Unsearched = None
    EC2SecurityIDs: Unsearched = None
    EC2TagNames: Unsearched = None
    EC2UserDataFile: Unsearched = None
    GceAuthFile: Unsearched = None
    GceJsonFile: Unsearched = None
    GceMetadataFile: Unsearched = None
    BatchRuntime: Count = None
    GcePreemptible: Flag = None
    GridResourceUnavailableTime: Date = None


class CmsAttributes(Fields):
    """Set by CMS's CRAB3 and WMAgent."""

    CMS_Type: Keyword = None
    CMS_JobType: Keyword = None
    CMS_TaskType: Keyword = None
    CMS_extendedJobType: Keyword = None
    CMS_CampaignName: Keyword = None
    CRAB_UserHN: Keyword = None
    CRAB_UserDN: Keyword = None
    CRAB_Workflow: Keyword = None
    CRAB_ReqName: Keyword = None
    CRAB_AsyncDest: Keyword = None
    CRAB_DataBlock: Keyword = None
    CRAB_DAGType: Keyword = None
    CRAB_PostJobStatus: Keyword = None
    DESIRED_CMSDataset: Keyword = None
    DESIRED_CMSDataLocations: Keyword = None
    WMAgent_RequestName: Keyword = None
    WMAgent_SubTaskName: Keyword = None
    WMAgent_AgentName: Keyword = None
    CRAB_Id: Label = None
    CRAB_Retry: Count = None
    WMAgent_JobID: Count = None
    MaxWallTimeMins: Quantity = None
    JobExitCode: Integer = None
    Chirp_CRAB3_Job_ExitCode: Integer = None
    Chirp_WMCore_cmsRun_ExitCode: Integer = None
    CRAB_PostJobLastUpdate: Date = None


class JobAttributes(
    IdentityAttributes,
    RequestAttributes,
    StatusAttributes,
    UsageAttributes,
    TransferAttributes,
    DagAttributes,
    GridAttributes,
    CmsAttributes,
):
    """Every known attribute."""
