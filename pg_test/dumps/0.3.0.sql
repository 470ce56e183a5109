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
CREATE TABLE public.tags (
    id uuid NOT NULL,
    v text
);
ALTER TABLE public.tags OWNER TO owner;
ALTER TABLE ONLY public.parts ATTACH PARTITION public.part0 FOR VALUES WITH (modulus 2, remainder 0);
ALTER TABLE ONLY public.parts ATTACH PARTITION public.part1 FOR VALUES WITH (modulus 2, remainder 1);
COPY cloudsync_private.fragments (value_id, uploader, part, parts, size, received, piece) FROM stdin;
\.
COPY cloudsync_private.log (last_position, slot, key, clocks, texts) FROM stdin;
1073741824	0	\\x02010901	\\x0c01010005dc8a01080100	\N
1073741825	0	\\x02010902	\\x0c01010006dc8a01080100	\N
1073741826	0	\\x02010903	\\x0c01010003d58a01080100	\N
1073741827	0	\\x02010904	\\x0c01010004d58a01080100	\N
1073741828	0	\\x02010905	\\x0c01010005d58a01080100	\N
1073741829	0	\\x02010906	\\x0c01010006d58a01080100	\N
1073741830	0	\\x02010907	\\x0c01010007d58a01080100	\N
1073741831	0	\\x02010908	\\x0c01010008d58a01080100	\N
1073741832	0	\\x02010909	\\x0c01010009d58a01080100	\N
1073741834	0	\\x0201090b	\\x0c0101000bd58a01080100	\N
1073741835	0	\\x0201090c	\\x0c01010007dc8a01080100	\N
1073741836	0	\\x0201090d	\\x0c01010008dc8a01080100	\N
1073741837	0	\\x0201090e	\\x0c01010009dc8a01080100	\N
1073741838	0	\\x0201090f	\\x0c0101000cd58a01080100	\N
1073741839	0	\\x02010910	\\x0c0101000adc8a01080100	\N
1073741840	0	\\x02010911	\\x0c0101000bdc8a01080100	\N
1073741841	0	\\x02010912	\\x0c0101000cdc8a01080100	\N
1073741842	0	\\x02010913	\\x0c0101000dd58a01080100	\N
2147483648	0	\\x0201090a	\\x000201000200	\N
2147483649	0	\\x02010914	\\x000201000200	\N
1073741847	0	\\x01010b0161	\\x0401030003080103150101026130150100026131	\\x036f6e650374776f
1073741850	0	\\x01010b0162	\\x0401020004080102150200026130	\\x00
2147483651	1	\\x01010b0162	\\x04010100040c0300	\N
3221225472	1	\\x01010b0161	\\x0501010005dddddddddddddddddddddddddddddddd0c0500	\N
4294967296	0	\\x04010b2430313930613162322d633364342d376535662d386139622d306331643265336634613562	\\x0701010001dddddddddddddddddddddddddddddddd27010b2430313930413142322d433344342d374535462d384139422d304331443245334634413542080100	\N
5368709122	0	\\x01005fd992aeceb208141028eb6da95895a1da9df633efd9c92893e03d2a540a8871	\\x06010300069c02011301186c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e670801020c0101150200026130	\\x00
\.
COPY cloudsync_private.schemas (hash, generation) FROM stdin;
-7113851323512866666	1
2234757900187796702	5
2675928223355312905	3
5008529392682600448	8
8376433239626879621	2
-586595495448404769	9
116042937918792465	10
\.
COPY cloudsync_private.settings (key, value) FROM stdin;
payload_max_chunk_size	300000
check_dbversion	1
check_seq	0
\.
COPY cloudsync_private.site (id) FROM stdin;
\\x01a2b1247c24717d8a373610379c86f6
\.
COPY cloudsync_private.tables (id, relation, partitions, definition) FROM stdin;
1	public.notes	{}	{"name":"notes","algorithm":"cls","flags":0,"columns":[{"id":1,"name":"id","class":"text"},{"id":2,"name":"owner","class":"text"},{"id":3,"name":"text","class":"text"},{"id":5,"name":"lines","class":"text","is_block":true}],"key":[1],"last_column_id":5,"former_names":[{"name":"gone","column":4,"until":2},{"name":"body","column":3,"until":3}]}
2	public.parts	{public.part1,public.part0}	{"name":"parts","algorithm":"cls","flags":1,"columns":[{"id":1,"name":"id","class":"integer"},{"id":2,"name":"v","class":"text"}],"key":[1],"last_column_id":2,"filter":"id > 0"}
3	\N	{}	{"name":"dropped","algorithm":"cls","flags":0,"columns":[{"id":1,"name":"id","class":"text"}],"key":[1],"last_column_id":1,"former_names":[{"name":"dropped","column":null,"until":8}]}
4	public.tags	{}	{"name":"tags","algorithm":"gos","flags":0,"columns":[{"id":1,"name":"id","class":"text"},{"id":2,"name":"v","class":"text"}],"key":[1],"last_column_id":2}
\.
COPY cloudsync_private.versions (version, pruned_below, in_flight) FROM stdin;
1	0	\\x
2	0	\\x
3	0	\\x
4	0	\\x
5	0	\\x
\.
COPY public.expected (tbl, pk, col_name, col_value, col_version, db_version, site_id, cl, seq) FROM stdin;
parts	\\x010901	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	0
parts	\\x010902	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	1
parts	\\x010903	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	2
parts	\\x010904	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	3
parts	\\x010905	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	4
parts	\\x010906	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	5
parts	\\x010907	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	6
parts	\\x010908	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	7
parts	\\x010909	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	8
parts	\\x01090b	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	10
parts	\\x01090c	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	11
parts	\\x01090d	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	12
parts	\\x01090e	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	13
parts	\\x01090f	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	14
parts	\\x010910	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	15
parts	\\x010911	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	16
parts	\\x010912	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	17
parts	\\x010913	v	\\x0b0176	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	18
notes	\\x010b0161	owner	\\x0b05616c696365	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	20
notes	\\x010b0161	linesa0	\\x0b036f6e65	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	22
notes	\\x010b0161	linesa1	\\x0b0374776f	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	23
notes	\\x010b0162	owner	\\x0b03626f62	1	1	\\x01a2b1247c24717d8a373610379c86f6	1	24
notes	\\x010b0162	linesa0	\\x05	2	1	\\x01a2b1247c24717d8a373610379c86f6	1	26
parts	\\x01090a	__[RIP]__	\\x05	2	2	\\x01a2b1247c24717d8a373610379c86f6	2	0
parts	\\x010914	__[RIP]__	\\x05	2	2	\\x01a2b1247c24717d8a373610379c86f6	2	1
notes	\\x010b0162	text	\\x0b06656469746564	3	2	\\x01a2b1247c24717d8a373610379c86f6	1	3
notes	\\x010b0161	text	\\x0b0875706c6f61646564	5	3	\\xdddddddddddddddddddddddddddddddd	1	0
tags	\\x010b2430313930413142322d433344342d374535462d384139422d304331443245334634413542	v	\\x0b137370656c6c656420696e206361706974616c73	1	4	\\xdddddddddddddddddddddddddddddddd	1	0
notes	\\x011301186c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e67	owner	\\x05	1	5	\\x01a2b1247c24717d8a373610379c86f6	1	0
notes	\\x011301186c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e67	text	\\x05	1	5	\\x01a2b1247c24717d8a373610379c86f6	1	1
notes	\\x011301186c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e676c6f6e67	linesa0	\\x05	2	5	\\x01a2b1247c24717d8a373610379c86f6	1	2
\.
COPY public.kept (old_upload, schema_hash) FROM stdin;
\\x434c535902010202000000710009000000029d4685e97d12b896d1f47afff8c4fa1a0b056e6f7465730c0a010b076f66666c696e650b056f776e65720b05616c696365090109010c10dddd02004f090109003b00018f04626f64790b017836000160dddd09010900	116042937918792465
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
COPY public.tags (id, v) FROM stdin;
0190a1b2-c3d4-7e5f-8a9b-0c1d2e3f4a5b	spelled in capitals
\.
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.parts
    ADD CONSTRAINT parts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.part0
    ADD CONSTRAINT part0_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.part1
    ADD CONSTRAINT part1_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tags
    ADD CONSTRAINT tags_pkey PRIMARY KEY (id);
ALTER INDEX public.parts_pkey ATTACH PARTITION public.part0_pkey;
ALTER INDEX public.parts_pkey ATTACH PARTITION public.part1_pkey;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.notes FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.notes ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.part0 FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.part0 ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.part1 FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.part1 ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_capture AFTER INSERT OR DELETE OR UPDATE ON public.tags FOR EACH ROW EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.tags ENABLE ALWAYS TRIGGER cloudsync_capture;
CREATE TRIGGER cloudsync_filter AFTER INSERT ON public.parts FOR EACH ROW WHEN ((new.id > 0)) EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.parts DISABLE TRIGGER cloudsync_filter;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.notes FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.notes ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.part0 FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.part0 ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.part1 FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.part1 ENABLE ALWAYS TRIGGER cloudsync_truncate;
CREATE TRIGGER cloudsync_truncate BEFORE TRUNCATE ON public.tags FOR EACH STATEMENT EXECUTE FUNCTION public.cloudsync_capture();
ALTER TABLE public.tags ENABLE ALWAYS TRIGGER cloudsync_truncate;
ALTER TABLE public.notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON public.notes USING ((owner = CURRENT_USER));
GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.notes TO alice;
GRANT SELECT,INSERT,DELETE,UPDATE ON TABLE public.notes TO bob;
