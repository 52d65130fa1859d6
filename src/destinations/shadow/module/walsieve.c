/*
 * walsieve's module for the shadow. It reads TOAST values as PostgreSQL itself does, whether or not
 * they have been deleted, and prints values of types that walsieve has no code for.
 *
 * A standby cannot create functions, and nothing is to be installed on the source. So the module is
 * preloaded, and answers in place of the executor when a SELECT opens with one of its comments. The
 * rest of that SELECT only declares the types of the parameters and the columns.
 *
 *   Comment           Parameters                                 Rows
 *   walsieve:probe    none                                       protocol version, major
 *   walsieve:fetch    TOAST table, list of (value id, size)      value id, stored bytes
 *   walsieve:render   list of (type, size, that many bytes)      text, in the database's encoding
 *
 * A list is a bytea of big-endian 32-bit numbers. Each of its items gives one row, in order.
 */

#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/tableam.h"
#include "access/tupmacs.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 200000
#error "walsieve's module needs the headers of PostgreSQL 15 to 19"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#if PG_VERSION_NUM >= 180000
#define RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count
#define RUN_ARGUMENTS query, direction, count
#else
#define RUN_PARAMETERS QueryDesc *query, ScanDirection direction, uint64 count, bool once
#define RUN_ARGUMENTS query, direction, count, once
#endif

/* Raise this, here and in protocol.ts, when a module built earlier must no longer be used. */
#define PROTOCOL_VERSION 1

/* A code of our own cannot be mistaken for the complaint of an output function. */
#define ERRCODE_UNKNOWN_TYPE MAKE_SQLSTATE('W', 'S', '0', '0', '1')

PG_MODULE_MAGIC;

/* walsieve looks for this in the file, since a server would not start with the wrong module. */
PGDLLEXPORT const char walsieve_marker[] =
  "walsieve-module protocol=" CppAsString2(PROTOCOL_VERSION) " major=" PG_MAJORVERSION ";";

PGDLLEXPORT void _PG_init(void);

/* The rows of one statement, on their way to the client. */
typedef struct Reply {
  QueryDesc *query;
  TupleTableSlot *row;
  /* It is emptied after each row, so that memory follows the largest value and not their sum. */
  MemoryContext row_memory;
} Reply;

typedef struct Statement {
  const char *comment;
  int parameter_count;
  Oid parameter_types[2];
  int column_count;
  Oid column_types[2];
  void (*answer)(Reply *reply, const ParamExternData *parameters);
} Statement;

static ExecutorRun_hook_type next_hook;

/* Sends a row. The second value is ignored if there is one column. */
static void send_row(Reply *reply, Datum first, Datum second) {
  TupleTableSlot *row = reply->row;
  DestReceiver *client = reply->query->dest;
  /* What the receiver allocates for its first row must last until its last. */
  MemoryContext caller_memory = MemoryContextSwitchTo(reply->query->estate->es_query_cxt);

  for (int i = 0; i < row->tts_tupleDescriptor->natts; i++) {
    row->tts_values[i] = i == 0 ? first : second;
    row->tts_isnull[i] = false;
  }
  client->receiveSlot(ExecStoreVirtualTuple(row), client);
  reply->query->estate->es_processed++;
  ExecClearTuple(row);
  MemoryContextSwitchTo(caller_memory);
  MemoryContextReset(reply->row_memory);
  CHECK_FOR_INTERRUPTS();
}

/* Wraps a list for the pq_getmsg functions, which refuse to read past its end. */
static StringInfoData open_list(Datum parameter) {
  bytea *bytes = DatumGetByteaPP(parameter);
  StringInfoData list = {.data = VARDATA_ANY(bytes), .len = VARSIZE_ANY_EXHDR(bytes)};

  return list;
}

static bytea *new_varlena(uint32 size) {
  bytea *value = palloc((Size) size + VARHDRSZ);

  SET_VARSIZE(value, size + VARHDRSZ);
  return value;
}

static void answer_probe(Reply *reply, const ParamExternData *parameters) {
  (void) parameters;
  send_row(reply, Int32GetDatum(PROTOCOL_VERSION), Int32GetDatum(PG_VERSION_NUM / 10000));
}

static Relation open_toast_table(Oid id) {
  Relation table = try_relation_open(id, AccessShareLock);

  if (table == NULL)
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
            errmsg("expected a TOAST table with OID %u, found no relation", id));
  /* The namespace leaves out temporary tables, whose pages belong to another session. */
  if (table->rd_rel->relkind != RELKIND_TOASTVALUE ||
      RelationGetNamespace(table) != PG_TOAST_NAMESPACE)
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
            errmsg("expected a table of pg_toast with OID %u, found \"%s\"", id,
                   RelationGetRelationName(table)));
  return table;
}

static void answer_fetch(Reply *reply, const ParamExternData *parameters) {
  StringInfoData list = open_list(parameters[1].value);
  Relation table;

  if (!has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_DATA))
    ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
            errmsg("only a superuser or a member of pg_read_all_data may fetch TOAST values"));
  table = open_toast_table(DatumGetObjectId(parameters[0].value));
  MemoryContextSwitchTo(reply->row_memory);
  while (list.cursor < list.len) {
    Oid id = pq_getmsgint(&list, 4);
    uint32 size = pq_getmsgint(&list, 4);
    bytea *value;

    if (size == 0 || size > MaxAllocSize - VARHDRSZ)
      ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
              errmsg("expected a stored size from 1 byte to 1 GB, found %u bytes", size));
    value = new_varlena(size);
    /* This picks the valid index, and checks the number and the size of every chunk. */
    table_relation_fetch_toast_slice(table, id, size, 0, size, value);
    send_row(reply, ObjectIdGetDatum(id), PointerGetDatum(value));
  }
  relation_close(table, AccessShareLock);
}

/* Copies the bytes, since a datum must be aligned and a varlena needs its header. */
static Datum make_datum(Form_pg_type type, const char *bytes, int size) {
  if (type->typlen == -1) {
    bytea *value = new_varlena(size);

    memcpy(VARDATA(value), bytes, size);
    return PointerGetDatum(value);
  }
  if (type->typlen != size)
    ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
            errmsg("expected %d bytes for type %s, found %d", type->typlen,
                   NameStr(type->typname), size));
  bytes = memcpy(palloc(size), bytes, size);
  return fetch_att(bytes, type->typbyval, size);
}

static char *render(Oid type_id, const char *bytes, int size) {
  HeapTuple entry = SearchSysCache1(TYPEOID, ObjectIdGetDatum(type_id));
  Form_pg_type type = HeapTupleIsValid(entry) ? (Form_pg_type) GETSTRUCT(entry) : NULL;
  Datum value;
  Oid output;

  /* A shell is what a type is until the commit that defines it has been replayed. */
  if (type == NULL || !type->typisdefined)
    ereport(ERROR, errcode(ERRCODE_UNKNOWN_TYPE),
            errmsg("expected a type with OID %u, found none that is defined", type_id));
  if (type->typtype != TYPTYPE_BASE)
    ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
            errmsg("expected a base type with OID %u, found %s", type_id, NameStr(type->typname)));
  value = make_datum(type, bytes, size);
  output = type->typoutput;
  ReleaseSysCache(entry);
  return OidOutputFunctionCall(output, value);
}

static void answer_render(Reply *reply, const ParamExternData *parameters) {
  StringInfoData list = open_list(parameters[0].value);

  /* An output function trusts its input, so the wrong bytes can crash the server. */
  if (!superuser())
    ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
            errmsg("only a superuser may render values"));
  MemoryContextSwitchTo(reply->row_memory);
  while (list.cursor < list.len) {
    Oid type_id = pq_getmsgint(&list, 4);
    int size = pq_getmsgint(&list, 4);
    char *rendered = render(type_id, pq_getmsgbytes(&list, size), size);

    /* Sent as bytea, the text is not converted to the client's encoding. */
    send_row(reply, PointerGetDatum(cstring_to_text(rendered)), (Datum) 0);
  }
}

static const Statement statements[] = {
  {"/*walsieve:probe*/", 0, {0}, 2, {INT4OID, INT4OID}, answer_probe},
  {"/*walsieve:fetch*/", 2, {OIDOID, BYTEAOID}, 2, {OIDOID, BYTEAOID}, answer_fetch},
  {"/*walsieve:render*/", 1, {BYTEAOID}, 1, {BYTEAOID}, answer_render},
};

/* A query that some other command runs on the way has that command's text, and is left alone. */
static const Statement *find_statement(const QueryDesc *query) {
  if (query->operation != CMD_SELECT || query->dest->mydest != DestRemoteExecute) return NULL;
  for (size_t i = 0; i < lengthof(statements); i++) {
    const char *comment = statements[i].comment;

    if (strncmp(query->sourceText, comment, strlen(comment)) == 0) return &statements[i];
  }
  return NULL;
}

/* Any client can write the comment, so no datum is touched before its type is known. */
static bool has_shape(const QueryDesc *query, const Statement *statement) {
  ParamListInfo given = query->params;

  if ((given ? given->numParams : 0) != statement->parameter_count) return false;
  for (int i = 0; i < statement->parameter_count; i++) {
    if (given->params[i].isnull || given->params[i].ptype != statement->parameter_types[i])
      return false;
  }
  if (query->tupDesc->natts != statement->column_count) return false;
  for (int i = 0; i < statement->column_count; i++) {
    if (TupleDescAttr(query->tupDesc, i)->atttypid != statement->column_types[i]) return false;
  }
  return true;
}

static void answer(QueryDesc *query, const Statement *statement) {
  MemoryContext query_memory = query->estate->es_query_cxt;
  MemoryContext caller_memory = MemoryContextSwitchTo(query_memory);
  Reply reply = {
    .query = query,
    .row = ExecInitExtraTupleSlot(query->estate, query->tupDesc, &TTSOpsVirtual),
  };

  reply.row_memory = AllocSetContextCreate(query_memory, "walsieve row", ALLOCSET_DEFAULT_SIZES);
  query->estate->es_processed = 0;
  query->dest->rStartup(query->dest, CMD_SELECT, query->tupDesc);
  statement->answer(&reply, query->params ? query->params->params : NULL);
  MemoryContextSwitchTo(caller_memory);
  query->dest->rShutdown(query->dest);
}

static void run_query(RUN_PARAMETERS) {
  const Statement *statement = ScanDirectionIsForward(direction) ? find_statement(query) : NULL;

  if (statement == NULL)
    (next_hook ? next_hook : standard_ExecutorRun)(RUN_ARGUMENTS);
  else if (count == 0 && has_shape(query, statement))
    answer(query, statement);
  else
    ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
            errmsg("expected the parameters and columns of %s and no row limit, found others",
                   statement->comment));
}

void _PG_init(void) {
  next_hook = ExecutorRun_hook;
  ExecutorRun_hook = run_query;
}
