SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE EXTENSION IF NOT EXISTS cloudsync WITH SCHEMA public;
COMMENT ON EXTENSION cloudsync IS 'Sync with sqlite-sync devices, in bounded windows under row-level security';
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.churned (
    id text NOT NULL
);
ALTER TABLE public.churned OWNER TO owner;
CREATE TABLE public.crew (
    team text,
    who text
);
ALTER TABLE public.crew OWNER TO owner;
CREATE TABLE public.expected (
    tbl text,
    pk bytea,
    col_name text,
    col_value bytea,
    col_version bigint,
    db_version bigint,
    site_id bytea,
    cl bigint,
    seq bigint
);
ALTER TABLE public.expected OWNER TO owner;
CREATE TABLE public.kept (
    old_upload bytea,
    schema_hash text
);
ALTER TABLE public.kept OWNER TO owner;
CREATE TABLE public.notes (
    id text NOT NULL,
    owner text,
    text text,
    lines text
);
ALTER TABLE public.notes OWNER TO owner;
CREATE TABLE public.parts (
    id integer NOT NULL,
    v text
)
PARTITION BY HASH (id);
ALTER TABLE public.parts OWNER TO owner;
CREATE TABLE public.part0 (
    id integer NOT NULL,
    v text
);
ALTER TABLE public.part0 OWNER TO owner;
CREATE TABLE public.part1 (
    id integer NOT NULL,
    v text
);
ALTER TABLE public.part1 OWNER TO owner;
CREATE TABLE public.scoped (
    id integer NOT NULL,
    who text,
    team numeric,
    at timestamp with time zone,
    secret text
);
ALTER TABLE public.scoped OWNER TO owner;
CREATE TABLE public.strict (
    id text NOT NULL,
    a text,
    b text,
    CONSTRAINT strict_a_check CHECK ((a <> 'no'::text))
);
ALTER TABLE public.strict OWNER TO owner;
CREATE TABLE public.tags (
    id uuid NOT NULL,
    v text
);
ALTER TABLE public.tags OWNER TO owner;
CREATE TABLE public.tracked (
    id text NOT NULL,
    team text
);
ALTER TABLE public.tracked OWNER TO owner;
ALTER TABLE ONLY public.parts ATTACH PARTITION public.part0 FOR VALUES WITH (modulus 2, remainder 0);
ALTER TABLE ONLY public.parts ATTACH PARTITION public.part1 FOR VALUES WITH (modulus 2, remainder 1);
COPY cloudsync_private.answers (id, batch, has_passed, long_arguments) FROM stdin;
\\xe45f30708376eb4966ecedcce9e9b207000000029d63a243a24f770cd5a61845040b05616c696365	0	t	\N
\\xe45f30708376eb4966ecedcce9e9b2070000000667b90516a24f770cd5a61845060b05616c696365	0	t	\N
\\xe45f30708376eb4966ecedcce9e9b20700000008a91928f708c82f07b56aafa6020b0161	0	f	\N
\.
COPY cloudsync_private.batches (id, version, differences) FROM stdin;
\.
COPY cloudsync_private.devices (id, role_name, subject, mark, refused_deletes, last_upload, schema_hash, profile, oldest_waiting) FROM stdin;
\\x4c1029697ee358715d3a14a2add817c4dddddddddddddddddddddddddddddddd	owner	\N	1073741824	\N	1798778389	-4480971423978004899	{"software":null,"takes_packs":false,"block_columns":[[2,6]],"catch_ups":{},"unreviewed":[7],"epoch":0,"gap":null,"retries":null}	1798778389
\.
COPY cloudsync_private.epochs (number, writer, run, intact, began, went_back) FROM stdin;
0	727	-4912287497176786717	0	1798778389	f
\.
COPY cloudsync_private.fragments (value_id, uploader, part, parts, size, received, piece) FROM stdin;
\.
COPY cloudsync_private.healed (version) FROM stdin;
\.
COPY cloudsync_private.log (last_position, slot, key, clocks, texts, scope_1, scope_2, scope_3, scope_4) FROM stdin;
3221225472	0	\\x03010901	\\x0c01010005a58201080100	\N	\N	\N	\N	\N
3221225473	0	\\x03010902	\\x0c01010006a58201080100	\N	\N	\N	\N	\N
3221225474	0	\\x03010903	\\x0c010100039e8201080100	\N	\N	\N	\N	\N
3221225475	0	\\x03010904	\\x0c010100049e8201080100	\N	\N	\N	\N	\N
3221225476	0	\\x03010905	\\x0c010100059e8201080100	\N	\N	\N	\N	\N
3221225477	0	\\x03010906	\\x0c010100069e8201080100	\N	\N	\N	\N	\N
3221225478	0	\\x03010907	\\x0c010100079e8201080100	\N	\N	\N	\N	\N
3221225479	0	\\x03010908	\\x0c010100089e8201080100	\N	\N	\N	\N	\N
3221225480	0	\\x03010909	\\x0c010100099e8201080100	\N	\N	\N	\N	\N
3221225482	0	\\x0301090b	\\x0c0101000b9e8201080100	\N	\N	\N	\N	\N
3221225483	0	\\x0301090c	\\x0c01010007a58201080100	\N	\N	\N	\N	\N
3221225484	0	\\x0301090d	\\x0c01010008a58201080100	\N	\N	\N	\N	\N
3221225485	0	\\x0301090e	\\x0c01010009a58201080100	\N	\N	\N	\N	\N
3221225486	0	\\x0301090f	\\x0c0101000c9e8201080100	\N	\N	\N	\N	\N
3221225487	0	\\x03010910	\\x0c0101000aa58201080100	\N	\N	\N	\N	\N
3221225488	0	\\x03010911	\\x0c0101000ba58201080100	\N	\N	\N	\N	\N
3221225489	0	\\x03010912	\\x0c0101000ca58201080100	\N	\N	\N	\N	\N
3221225490	0	\\x03010913	\\x0c0101000d9e8201080100	\N	\N	\N	\N	\N
4294967296	0	\\x0301090a	\\x000201000200	\\x08deecb20c050ece04	\N	\N	\N	\N
4294967297	0	\\x03010914	\\x000201000200	\\x08deecb20c050ece04	\N	\N	\N	\N
3221225495	0	\\x02010b0161	\\x0401030003080103190101026130190100026131	\\x036f6e650374776f	192562993221	\N	\N	\N
3221225498	0	\\x02010b0162	\\x0401020004080102190200026130	\\x00	201884420226	\N	\N	\N
4294967299	1	\\x02010b0162	\\x04010100040c0300	\N	201884420226	\N	\N	\N
5368709120	1	\\x02010b0161	\\x0501010005dddddddddddddddddddddddddddddddd0c0500	\N	192562993221	\N	\N	\N
6442450944	0	\\x05010b2430313930613162322d633364342d376535662d386139622d306331643265336634613562	\\x0701010001dddddddddddddddddddddddddddddddd27010b2430313930413142322d433344342d374535462d384139422d304331443245334634413542080100	\N	\N	\N	\N	\N
7516192770	0	\\x02005fd992aeceb208141028eb6da95895a1da9df633efd9c92893e03d2a540a8871	\\x06010300069c02011301186c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e670801020c0101190200026130	\\x00	191226813615	\N	\N	\N
8589934597	0	\\x06010902	\\x04010300020801020c0101100100	\N	466104720559	471876647654	\N	\N
8589934600	0	\\x06010903	\\x04010300030801020c0101100100	\N	466104720559	441995330823	\N	\N
8589934603	0	\\x06010904	\\x04010300040801020c0101100100	\N	466104720559	445006118432	\N	\N
8589934606	0	\\x06010905	\\x04010300050801020c0101100100	\N	466104720559	415124801601	\N	\N
8589934609	0	\\x06010906	\\x04010300060801020c0101100100	\N	466104720559	453962961506	\N	\N
8589934612	0	\\x06010907	\\x04010300070801020c0101100100	\N	466104720559	424081644675	\N	\N
8589934615	0	\\x06010908	\\x04010300080801020c0101100100	\N	466104720559	430027700140	\N	\N
8589934618	0	\\x06010909	\\x04010300090801020c0101100100	\N	466104720559	468865860045	\N	\N
8589934621	0	\\x0601090a	\\x040103000a0801020c0101100100	\N	466104720559	438984543214	\N	\N
8589934624	0	\\x0601090b	\\x040103000b0801020c0101100100	\N	466104720559	477822703119	\N	\N
8589934627	0	\\x0601090c	\\x040103000c0801020c0101100100	\N	466104720559	480833490728	\N	\N
8589934630	0	\\x0601090d	\\x040103000d0801020c0101100100	\N	466104720559	450952173897	\N	\N
8589934633	0	\\x0601090e	\\x040103000e0801020c0101100100	\N	466104720559	421070857066	\N	\N
8589934636	0	\\x0601090f	\\x040103000f0801020c0101100100	\N	466104720559	459909016971	\N	\N
8589934639	0	\\x06010910	\\x04010300100801020c0101100100	\N	466104720559	465855072436	\N	\N
8589934642	0	\\x06010911	\\x04010300110801020c0101100100	\N	466104720559	435973755605	\N	\N
8589934645	0	\\x06010912	\\x04010300120801020c0101100100	\N	466104720559	474811915510	\N	\N
8589934648	0	\\x06010913	\\x04010300130801020c0101100100	\N	466104720559	444930598679	\N	\N
8589934651	0	\\x06010914	\\x04010300140801020c0101100100	\N	466104720559	447941386288	\N	\N
8589934654	0	\\x06010915	\\x04010300150801020c0101100100	\N	466104720559	418060069457	\N	\N
8589934657	0	\\x06010916	\\x04010300160801020c0101100100	\N	466104720559	456898229362	\N	\N
8589934660	0	\\x06010917	\\x04010300170801020c0101100100	\N	466104720559	427016912531	\N	\N
8589934663	0	\\x06010918	\\x04010300180801020c0101100100	\N	466104720559	432962967996	\N	\N
8589934666	0	\\x06010919	\\x04010300190801020c0101100100	\N	466104720559	471801127901	\N	\N
8589934669	0	\\x0601091a	\\x040103001a0801020c0101100100	\N	466104720559	441919811070	\N	\N
8589934672	0	\\x0601091b	\\x040103001b0801020c0101100100	\N	466104720559	480757970975	\N	\N
8589934675	0	\\x0601091c	\\x040103001c0801020c0101100100	\N	466104720559	415049281848	\N	\N
8589934678	0	\\x0601091d	\\x040103001d0801020c0101100100	\N	466104720559	453887441753	\N	\N
8589934681	0	\\x0601091e	\\x040103001e0801020c0101100100	\N	466104720559	424006124922	\N	\N
8589934594	0	\\x06010901	\\x040102001f0801020c0101	\N	467440900165	433038487749	\N	\N
9663676416	1	\\x06010901	\\x140101001f1004001fdddddddddddddddddddddddddddddddd	\N	467440900165	433038487749	\N	\N
10737418243	0	\\x08010b04676f6e65	\\x20020108010004020b016100000200	\N	582864252838	\N	\N	\N
10737418244	0	\\x08010b06736563726574	\\x20020108010004020b016200000200	\N	582864252403	\N	\N	\N
10737418245	0	\\x08ff98454e81c4cd97d587b08c6b074be03e	\\x20010111030004020b01610908010b056d6f766564000100	\N	582864252838	\N	\N	\N
10737418246	0	\\x08010b056d6f766564	\\x0401010004080300	\N	582864252403	\N	\N	\N
11811160064	0	\\x00014c1029697ee358715d3a14a2add817c4ddddddddddddddddddddddddddddddddcb115d6eae03d348143612f9aad6f78b	\\x200101080680808080040000000100	\N	5935575110	\N	\N	\N
13958643712	0	\\x0005e3b9553ac740f0544eb9fd6bf851dd2c	\\x2001012c0c00204c1029697ee358715d3a14a2add817c4dddddddddddddddddddddddddddddddd080000000700000008000100	\N	27281727066	66457283991	\N	\N
\.
COPY cloudsync_private.memberships (id, relation, scope, watches_all_columns, bounds_sweeps) FROM stdin;
1	public.crew	crew	t	t
\.
COPY cloudsync_private.pruned (id, cl_floor, version, scanned, before) FROM stdin;
1	2	0	0	0
0	0	2	2	1798778390
\.
COPY cloudsync_private.records (id, device, last_contact, state) FROM stdin;
\\x2bd806c97f0e00af1a1fc3328fa763a9eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee	\\x2bd806c97f0e00af1a1fc3328fa763a9eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee	1798778389	{"revision":2,"role":"alice","subject":null,"born":10,"had_own_rows":false,"digests":{"1":18202446664375132429,"2":4589533911327919849,"3":18202446664375132429,"5":18202446664375132429,"6":1705843590089027146,"7":18202446664375132429,"8":13430299851060527896},"answers":3,"has_leftovers":false,"is_adopting":false,"last_batch":0,"has_differences":false,"last_whole":{},"last_replay":0,"last_loss":0,"rest_of_replay":null,"horizon":0,"sweep":null,"sweeps_again":false,"rounds":0,"watermark":0,"healing":{"epoch":0,"lost_by":null,"intact":0,"resend":null,"reset":null,"is_under_way":false},"thinned":null}
\.
COPY cloudsync_private.refusals (id, made, size, awaits, sqlstate, message, through, log_key, sent_key, changes, is_overwritten) FROM stdin;
\\x4c1029697ee358715d3a14a2add817c4ddddddddddddddddddddddddddddddddcb115d6eae03d348143612f9aad6f78b	1798778389	147	\N	23514	new row for relation "strict" violates check constraint "strict_a_check"	1073741824	\\x07010b0772656675736564	\\x010b0772656675736564	\\x434c53590201020200000000000900000002c1d0643b291d5e5d80f637c656c20b067374726963740c0a010b07726566757365640b01610b026e6f090109010c10dddddddddddddddddddddddddddddddd090109000b067374726963740c0a010b07726566757365640b01620b0178090109010c10dddddddddddddddddddddddddddddddd09010900	f
\\x4c1029697ee358715d3a14a2add817c4dddddddddddddddddddddddddddddddd792f50fe96bf14aa6b7a5930d9cacf19	1798778389	92	\\x4c1029697ee358715d3a14a2add817c4dddddddddddddddddddddddddddddddd792f50fe96bf14aa6b7a5930d9cacf19	\N	\N	1073741824	\\x07010b057761697473	\\x010b057761697473	\\x434c53590201020200000000000900000001c1d0643b291d5e5db87f2824d7810b067374726963740c08010b0577616974730b01610b03796573090109010c10dddddddddddddddddddddddddddddddd09010900	f
\.
COPY cloudsync_private.schemas (hash, generation, is_described, own_hash, adds_notices) FROM stdin;
6770835847833317749	1	t	\N	\N
-226788465301684260	1	t	6770835847833317749	t
676739670298160195	5	t	\N	\N
3981863852324742851	3	t	-1684319412611942508	t
4261111334261950595	4	t	\N	\N
7435732437874496206	10	t	\N	\N
-8760257952248243360	7	t	\N	\N
-1684319412611942508	3	t	\N	\N
7056221830233842632	11	t	-1959177441514622775	t
-1959177441514622775	11	t	\N	\N
5600512659633275731	12	t	\N	\N
-6738872487757796021	13	t	\N	\N
-4028740426311175528	14	t	\N	\N
-3671962100937446756	12	t	5600512659633275731	t
16603834459391326	18	t	\N	\N
1217237667069050623	19	t	\N	\N
8662780203472140697	18	t	16603834459391326	t
931870025081691686	20	t	\N	\N
-4480971423978004899	22	t	\N	\N
\.
COPY cloudsync_private.settings (key, value) FROM stdin;
payload_max_chunk_size	300000
check_dbversion	1
check_seq	0
notices	on
\.
COPY cloudsync_private.site (id) FROM stdin;
\\x01a2cf8c05557025a64d08ef5ab2046f
\.
COPY cloudsync_private.tables (id, relation, partitions, definition) FROM stdin;
1	public.churned	{}	{"name":"churned","since":1,"spells_keys_for_sqlite":true,"algorithm":"cls","flags":0,"columns":[{"id":1,"name":"id","class":"text"}],"key":[1],"last_column_id":1,"tracking":{"columns":{},"read_by_policies":[]}}
2	public.notes	{}	{"name":"notes","since":2,"spells_keys_for_sqlite":true,"algorithm":"cls","flags":0,"columns":[{"id":1,"name":"id","class":"text"},{"id":2,"name":"owner","class":"text"},{"id":3,"name":"text","class":"text"},{"id":6,"name":"lines","class":"text","is_block":true,"was_whole":true,"is_sparse":true,"since":4}],"key":[1],"last_column_id":6,"former_names":[{"name":"gone","column":5,"until":4,"since":4,"class":"integer"},{"name":"body","column":3,"until":5,"class":"text"}],"last_versions":{"5":0},"scopes":[{"slot":0,"column":2,"name":"owner","form":"text","is_derived":true}],"tracking":{"columns":{"4":"owner"},"read_by_policies":[4]}}
3	public.parts	{public.part1,public.part0}	{"name":"parts","since":8,"spells_keys_for_sqlite":true,"algorithm":"cls","flags":1,"columns":[{"id":1,"name":"id","class":"integer"},{"id":2,"name":"v","class":"text"}],"key":[1],"last_column_id":2,"filter":"id > 0","tracking":{"columns":{},"read_by_policies":[]}}
4	\N	{}	{"name":"dropped","since":10,"spells_keys_for_sqlite":true,"algorithm":"cls","flags":0,"columns":[{"id":1,"name":"id","class":"text"}],"key":[1],"last_column_id":1,"former_names":[{"name":"dropped","column":null,"until":10,"since":10}]}
5	public.tags	{}	{"name":"tags","since":12,"spells_keys_for_sqlite":true,"algorithm":"gos","flags":0,"columns":[{"id":1,"name":"id","class":"text"},{"id":2,"name":"v","class":"text"}],"key":[1],"last_column_id":2,"tracking":{"columns":{},"read_by_policies":[]}}
6	public.scoped	{}	{"name":"scoped","since":13,"spells_keys_for_sqlite":true,"algorithm":"cls","flags":1,"columns":[{"id":1,"name":"id","class":"integer"},{"id":2,"name":"who","class":"text"},{"id":3,"name":"team","class":"text","is_sent_as_text":true,"wide_since":0},{"id":4,"name":"at","class":"text"}],"server_only":[{"id":5,"name":"secret","class":"text"}],"key":[1],"last_column_id":7,"former_names":[{"name":"secret","column":5,"until":13,"class":"text"},{"name":"team","column":3,"until":14,"class":"numeric"}],"last_versions":{"5":0},"scopes":[{"slot":0,"column":2,"name":"who","form":"text"},{"slot":1,"column":3,"name":"team","form":"number"}],"tracking":{"columns":{"6":"who","7":"team"},"read_by_policies":[6,7]}}
7	public.strict	{}	{"name":"strict","since":19,"spells_keys_for_sqlite":true,"algorithm":"cls","flags":0,"columns":[{"id":1,"name":"id","class":"text"},{"id":2,"name":"a","class":"text"},{"id":3,"name":"b","class":"text"}],"key":[1],"last_column_id":3,"tracking":{"columns":{},"read_by_policies":[]}}
0	\N	{}	{"name":"cloudsync_notices","kind":"notices","since":20,"algorithm":"cls","flags":0,"columns":[{"id":1,"name":"position","class":"integer"},{"id":2,"name":"kind","class":"text"},{"id":3,"name":"tbl","class":"text"},{"id":4,"name":"pk","class":"blob"},{"id":5,"name":"mark","class":"integer"},{"id":6,"name":"through","class":"integer"},{"id":7,"name":"sqlstate","class":"text"},{"id":8,"name":"message","class":"text"}],"key":[1,2,3,4,5,6,7,8],"last_column_id":8}
8	public.tracked	{}	{"name":"tracked","since":21,"spells_keys_for_sqlite":true,"algorithm":"cls","flags":0,"columns":[{"id":1,"name":"id","class":"text"},{"id":2,"name":"team","class":"text"}],"key":[1],"last_column_id":2,"scopes":[{"slot":0,"column":2,"name":"crew","form":"text"}],"tracking":{"columns":{"2":"team"},"read_by_policies":[2]}}
\.
COPY cloudsync_private.times (version, earlier_before, second) FROM stdin;
1	1798778390	1798778389
\.
COPY cloudsync_private.users (id, refusals, refused_bytes, unknown_delete_bytes, unknown_deletes_day) FROM stdin;
\\x4c1029697ee358715d3a14a2add817c4	2	239	0	20819
\.
COPY cloudsync_private.versions (version, pruned_below, in_flight) FROM stdin;
1	0	\\x
2	0	\\x
3	0	\\x
4	0	\\x
5	0	\\x
6	0	\\x
7	0	\\x
8	0	\\x
9	0	\\x
10	0	\\x
11	0	\\x
13	0	\\x000000000000000b
\.
COPY public.churned (id) FROM stdin;
\.
COPY public.crew (team, who) FROM stdin;
a	alice
\.
COPY public.expected (tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq) FROM stdin;
parts	\\x010901	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	0
parts	\\x010902	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	1
parts	\\x010903	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	2
parts	\\x010904	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	3
parts	\\x010905	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	4
parts	\\x010906	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	5
parts	\\x010907	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	6
parts	\\x010908	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	7
parts	\\x010909	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	8
parts	\\x01090b	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	10
parts	\\x01090c	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	11
parts	\\x01090d	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	12
parts	\\x01090e	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	13
parts	\\x01090f	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	14
parts	\\x010910	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	15
parts	\\x010911	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	16
parts	\\x010912	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	17
parts	\\x010913	v	\\x0b0176	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	18
notes	\\x010b0161	owner	\\x0b05616c696365	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	20
notes	\\x010b0161	linesa0	\\x0b036f6e65	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	22
notes	\\x010b0161	linesa1	\\x0b0374776f	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	23
notes	\\x010b0162	owner	\\x0b03626f62	1	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	24
notes	\\x010b0162	linesa0	\\x05	2	3	\\x01a2cf8c05557025a64d08ef5ab2046f	1	26
parts	\\x01090a	__[RIP]__	\\x05	2	4	\\x01a2cf8c05557025a64d08ef5ab2046f	2	0
parts	\\x010914	__[RIP]__	\\x05	2	4	\\x01a2cf8c05557025a64d08ef5ab2046f	2	1
notes	\\x010b0162	text	\\x0b06656469746564	3	4	\\x01a2cf8c05557025a64d08ef5ab2046f	1	3
notes	\\x010b0161	text	\\x0b0875706c6f61646564	5	5	\\xdddddddddddddddddddddddddddddddd	1	0
tags	\\x010b2430313930413142322d433344342d374535462d384139422d304331443245334634413542	v	\\x0b137370656c6c656420696e206361706974616c73	1	6	\\xdddddddddddddddddddddddddddddddd	1	0
notes	\\x011301186c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e67	owner	\\x05	1	7	\\x01a2cf8c05557025a64d08ef5ab2046f	1	0
notes	\\x011301186c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e67	text	\\x05	1	7	\\x01a2cf8c05557025a64d08ef5ab2046f	1	1
notes	\\x011301186c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e67	linesa0	\\x05	2	7	\\x01a2cf8c05557025a64d08ef5ab2046f	1	2
scoped	\\x010901	who	\\x0b05616c696365	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	0
scoped	\\x010901	team	\\x0b0131	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	1
scoped	\\x010902	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	3
scoped	\\x010902	team	\\x0b0132	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	4
scoped	\\x010902	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	5
scoped	\\x010903	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	6
scoped	\\x010903	team	\\x0b0133	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	7
scoped	\\x010903	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	8
scoped	\\x010904	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	9
scoped	\\x010904	team	\\x0b0134	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	10
scoped	\\x010904	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	11
scoped	\\x010905	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	12
scoped	\\x010905	team	\\x0b0135	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	13
scoped	\\x010905	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	14
scoped	\\x010906	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	15
scoped	\\x010906	team	\\x0b0136	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	16
scoped	\\x010906	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	17
scoped	\\x010907	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	18
scoped	\\x010907	team	\\x0b0137	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	19
scoped	\\x010907	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	20
scoped	\\x010908	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	21
scoped	\\x010908	team	\\x0b0138	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	22
scoped	\\x010908	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	23
scoped	\\x010909	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	24
scoped	\\x010909	team	\\x0b0139	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	25
scoped	\\x010909	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	26
scoped	\\x01090a	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	27
scoped	\\x01090a	team	\\x0b023130	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	28
scoped	\\x01090a	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	29
scoped	\\x01090b	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	30
scoped	\\x01090b	team	\\x0b023131	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	31
scoped	\\x01090b	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	32
scoped	\\x01090c	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	33
scoped	\\x01090c	team	\\x0b023132	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	34
scoped	\\x01090c	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	35
scoped	\\x01090d	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	36
scoped	\\x01090d	team	\\x0b023133	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	37
scoped	\\x01090d	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	38
scoped	\\x01090e	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	39
scoped	\\x01090e	team	\\x0b023134	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	40
scoped	\\x01090e	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	41
scoped	\\x01090f	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	42
scoped	\\x01090f	team	\\x0b023135	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	43
scoped	\\x01090f	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	44
scoped	\\x010910	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	45
scoped	\\x010910	team	\\x0b023136	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	46
scoped	\\x010910	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	47
scoped	\\x010911	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	48
scoped	\\x010911	team	\\x0b023137	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	49
scoped	\\x010911	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	50
scoped	\\x010912	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	51
scoped	\\x010912	team	\\x0b023138	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	52
scoped	\\x010912	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	53
scoped	\\x010913	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	54
scoped	\\x010913	team	\\x0b023139	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	55
scoped	\\x010913	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	56
scoped	\\x010914	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	57
scoped	\\x010914	team	\\x0b023230	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	58
scoped	\\x010914	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	59
scoped	\\x010915	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	60
scoped	\\x010915	team	\\x0b023231	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	61
scoped	\\x010915	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	62
scoped	\\x010916	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	63
scoped	\\x010916	team	\\x0b023232	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	64
scoped	\\x010916	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	65
scoped	\\x010917	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	66
scoped	\\x010917	team	\\x0b023233	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	67
scoped	\\x010917	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	68
scoped	\\x010918	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	69
scoped	\\x010918	team	\\x0b023234	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	70
scoped	\\x010918	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	71
scoped	\\x010919	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	72
scoped	\\x010919	team	\\x0b023235	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	73
scoped	\\x010919	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	74
scoped	\\x01091a	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	75
scoped	\\x01091a	team	\\x0b023236	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	76
scoped	\\x01091a	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	77
scoped	\\x01091b	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	78
scoped	\\x01091b	team	\\x0b023237	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	79
scoped	\\x01091b	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	80
scoped	\\x01091c	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	81
scoped	\\x01091c	team	\\x0b023238	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	82
scoped	\\x01091c	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	83
scoped	\\x01091d	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	84
scoped	\\x01091d	team	\\x0b023239	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	85
scoped	\\x01091d	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	86
scoped	\\x01091e	who	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	87
scoped	\\x01091e	team	\\x0b023330	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	88
scoped	\\x01091e	at	\\x05	1	8	\\x01a2cf8c05557025a64d08ef5ab2046f	1	89
scoped	\\x010901	at	\\x0b19323032362d30332d30312030383a30303a30302b30303a3030	4	9	\\x01a2cf8c05557025a64d08ef5ab2046f	1	0
tracked	\\x010b04676f6e65	__[RIP]__	\\x05	2	10	\\x01a2cf8c05557025a64d08ef5ab2046f	2	3
tracked	\\x010b06736563726574	__[RIP]__	\\x05	2	10	\\x01a2cf8c05557025a64d08ef5ab2046f	2	4
tracked	\\x010b056d6f766564	team	\\x0b0162	3	10	\\x01a2cf8c05557025a64d08ef5ab2046f	1	6
\.
COPY public.kept (old_upload, schema_hash) FROM stdin;
\\x434c53590201020200000071000900000002e8a0186b0af87794d1f47afff8c4fa1a0b056e6f7465730c0a010b076f66666c696e650b056f776e65720b05616c696365090109010c10dddd02004f090109003b00018f04626f64790b017836000160dddd09010900	13965772649731546717
\.
COPY public.notes (id, owner, text, lines) FROM stdin;
b	bob	edited	\N
a	alice	uploaded	one\ntwo
longlonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglonglong	\N	\N	\N
\.
COPY public.part0 (id, v) FROM stdin;
-4	v
-3	v
-2	v
1	v
2	v
12	v
13	v
14	v
16	v
17	v
18	v
\.
COPY public.part1 (id, v) FROM stdin;
-5	v
-1	v
3	v
4	v
5	v
6	v
7	v
8	v
9	v
11	v
15	v
19	v
-20	outside the filter
\.
COPY public.scoped (id, who, team, at, secret) FROM stdin;
2	\N	2	\N	\N
3	\N	3	\N	\N
4	\N	4	\N	\N
5	\N	5	\N	\N
6	\N	6	\N	\N
7	\N	7	\N	\N
8	\N	8	\N	\N
9	\N	9	\N	\N
10	\N	10	\N	\N
11	\N	11	\N	\N
12	\N	12	\N	\N
13	\N	13	\N	\N
14	\N	14	\N	\N
15	\N	15	\N	\N
16	\N	16	\N	\N
17	\N	17	\N	\N
18	\N	18	\N	\N
19	\N	19	\N	\N
20	\N	20	\N	\N
21	\N	21	\N	\N
22	\N	22	\N	\N
23	\N	23	\N	\N
24	\N	24	\N	\N
25	\N	25	\N	\N
26	\N	26	\N	\N
27	\N	27	\N	\N
28	\N	28	\N	\N
29	\N	29	\N	\N
30	\N	30	\N	\N
1	alice	1	2026-03-01 08:00:00+00	\N
\.
COPY public.strict (id, a, b) FROM stdin;
\.
COPY public.tags (id, v) FROM stdin;
0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5b	spelled in capitals
\.
COPY public.tracked (id, team) FROM stdin;
moved	b
\.
ALTER TABLE ONLY public.churned
    ADD CONSTRAINT churned_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.parts
    ADD CONSTRAINT parts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.part0
    ADD CONSTRAINT part0_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.part1
    ADD CONSTRAINT part1_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.scoped
    ADD CONSTRAINT scoped_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.strict
    ADD CONSTRAINT strict_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tags
    ADD CONSTRAINT tags_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tracked
    ADD CONSTRAINT tracked_pkey PRIMARY KEY (id);
ALTER INDEX public.parts_pkey ATTACH PARTITION public.part0_pkey;
ALTER INDEX public.parts_pkey ATTACH PARTITION public.part1_pkey;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.churned FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.churned ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.notes FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.notes ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.part0 FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.part0 ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.part1 FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.part1 ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.scoped FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.scoped ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.strict FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.strict ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.tags FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.tags ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.tracked FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.tracked ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_filter AFTER INSERT ON public.parts FOR EACH ROW WHEN ((new.id > 0)) EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.parts DISABLE TRIGGER cloudsync_filter;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.churned FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.churned ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.notes FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.notes ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.part0 FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.part0 ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.part1 FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.part1 ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.scoped FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.scoped ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.strict FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.strict ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.tags FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.tags ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.tracked FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.tracked ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE POLICY cloudsync_membership_1 ON public.crew AS RESTRICTIVE FOR DELETE TO pg_checkpoint USING ((true OR (who = CURRENT_USER) OR (team IS NULL)));
ALTER TABLE public.notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON public.notes USING ((owner = CURRENT_USER));
CREATE POLICY own ON public.scoped USING (((who = CURRENT_USER) OR (team = (2)::numeric)));
CREATE POLICY own ON public.tracked USING ((team IN ( SELECT crew.team
   FROM public.crew
  WHERE (crew.who = CURRENT_USER))));
ALTER TABLE public.scoped ENABLE ROW LEVEL SECURITY;
ALTER TABLE public.tracked ENABLE ROW LEVEL SECURITY;
GRANT SELECT ON TABLE public.crew TO alice;
GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.notes TO alice;
GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.notes TO bob;
GRANT SELECT ON TABLE public.scoped TO alice;
GRANT SELECT ON TABLE public.tracked TO alice;
