// What build.rs declares for Rust. Each "bind" line names functions, types or variables of the headers above it.
// pgrx's own declarations rebuild an error and cost a setjmp, so some that it has are named here too.

#include "postgres.h"

_Static_assert(PG_VERSION_NUM / 10000 == EXPECTED_MAJOR, "the headers are those of another major version");

// bind: ThrowErrorData CopyErrorData FreeErrorData geterrcode palloc_extended

#include "access/xact.h"
#include "miscadmin.h"
#include "tcop/tcopprot.h"
// bind: GetCurrentTransactionIdIfAny GetTopTransactionIdIfAny GetUserIdAndSecContext ProcessInterrupts die
// bind: pg_parse_query pg_analyze_and_rewrite_varparams pg_analyze_and_rewrite_withcb pg_plan_query

#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "utils/inval.h"
// bind: GetTempNamespaceState fetch_search_path_array find_inheritance_children AcceptInvalidationMessages
// bind: get_partition_ancestors

#include "executor/execPartition.h"
// bind: PartitionPruneState PartitionPruningData PartitionedRelPruningData PartitionPruneContext

#include "executor/executor.h"
#include "executor/functions.h"
#include "optimizer/planner.h"
#include "rewrite/rewriteHandler.h"
#include "tcop/utility.h"
// bind: ExecutorStart ExecutorRun ExecutorFinish ExecutorEnd ExecStoreMinimalTuple QueryRewrite
// bind: standard_ExecutorStart standard_ExecutorRun standard_ExecutorEnd standard_planner standard_ProcessUtility
// bind: ExecSetExecProcNode prepare_sql_fn_parse_info sql_fn_parser_setup SQLFunctionParseInfo SQLFunctionParseInfoPtr

#include "utils/fmgrprotos.h"
#include "utils/tuplestore.h"
// bind: FunctionCall1Coll OidInputFunctionCall to_json tuplestore_puttupleslot

// These only add fields to Port, which is not bound here, and would need the headers of other libraries.
#undef ENABLE_GSS
#undef USE_OPENSSL
#include "libpq/libpq.h"
#include "libpq/pqsignal.h"
#include "mb/pg_wchar.h"
#include "postmaster/interrupt.h"
// bind: PQcommMethods PqCommMethods secure_write UnBlockSig pqsignal pqsignal_be SignalHandlerForConfigReload
// bind: pg_get_client_encoding GetDatabaseEncoding

#include "utils/pgstat_internal.h"
#include "utils/timeout.h"
// bind: PgStat_SubXactStatus pgstat_get_xact_stack_level TimeoutId enable_timeout_after

#include "access/heapam_xlog.h"
#include "access/xlogreader.h"
#include "access/xlogrecovery.h"
// bind: XLOG_HEAP_OPMASK XLOG_HEAP_INSERT XLOG_HEAP_DELETE XLOG_HEAP_UPDATE XLOG_HEAP_HOT_UPDATE XLOG_HEAP2_MULTI_INSERT
// bind: XLogBeginRead XLogReadRecord ParseCommitRecord ParseAbortRecord GetXLogReplayRecPtr GetCurrentReplayRecPtr

#include "storage/lwlock.h"
#include "utils/dsa.h"
// bind: LWLockAcquire LWLockRelease dsa_get_address ADDIN_SHMEM_INIT_LOCK

// The server names its locks by macros that take an address in this array.
#define MainLWLockArray ((LWLockPadded *) 0)
static const size_t ADDIN_SHMEM_INIT_LOCK = (size_t) AddinShmemInitLock / sizeof(LWLockPadded);
