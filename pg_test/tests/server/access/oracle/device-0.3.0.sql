CREATE TABLE "cloudsync_notices" (
  "position" INTEGER NOT NULL,
  "kind" TEXT NOT NULL,
  "tbl" TEXT NOT NULL,
  "pk" BLOB NOT NULL,
  "mark" INTEGER NOT NULL,
  "through" INTEGER NOT NULL,
  "sqlstate" TEXT NOT NULL,
  "message" TEXT NOT NULL,
  PRIMARY KEY ("position", "kind", "tbl", "pk", "mark", "through", "sqlstate", "message")
);
CREATE TABLE "comments" (
  "id" TEXT NOT NULL COLLATE NOCASE DEFAULT (printf('%08x-%04x-4%03x-%04x-%012x', random() & 0xffffffff, random() & 0xffff, random() & 0xfff, random() & 0x3fff | 0x8000, random() & 0xffffffffffff)),
  "task_id" TEXT COLLATE NOCASE,
  "author" TEXT COLLATE NOCASE,
  "body" TEXT,
  PRIMARY KEY ("id")
);
CREATE INDEX "comments_task_id_fkey" ON "comments" ("task_id");
CREATE TABLE "members" (
  "org_id" TEXT NOT NULL COLLATE NOCASE,
  "user_id" TEXT NOT NULL COLLATE NOCASE,
  "role" TEXT DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN 'member' END),
  "note" TEXT DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN 'private' END),
  PRIMARY KEY ("org_id", "user_id")
);
CREATE TABLE "orgs" (
  "id" TEXT NOT NULL COLLATE NOCASE DEFAULT (printf('%08x-%04x-4%03x-%04x-%012x', random() & 0xffffffff, random() & 0xffff, random() & 0xfff, random() & 0x3fff | 0x8000, random() & 0xffffffffffff)),
  "name" TEXT,
  PRIMARY KEY ("id")
);
CREATE TABLE "project_members" (
  "project_id" TEXT NOT NULL COLLATE NOCASE,
  "user_id" TEXT NOT NULL COLLATE NOCASE,
  "org_id" TEXT COLLATE NOCASE,
  PRIMARY KEY ("project_id", "user_id")
);
CREATE INDEX "project_members_project_id_org_id_fkey" ON "project_members" ("project_id", "org_id");
CREATE TABLE "projects" (
  "id" TEXT NOT NULL COLLATE NOCASE DEFAULT (printf('%08x-%04x-4%03x-%04x-%012x', random() & 0xffffffff, random() & 0xffff, random() & 0xfff, random() & 0x3fff | 0x8000, random() & 0xffffffffffff)),
  "org_id" TEXT COLLATE NOCASE,
  "name" TEXT,
  "created_by" TEXT COLLATE NOCASE,
  PRIMARY KEY ("id")
);
CREATE INDEX "projects_org_id_fkey" ON "projects" ("org_id");
CREATE TABLE "tasks" (
  "id" TEXT NOT NULL COLLATE NOCASE DEFAULT (printf('%08x-%04x-4%03x-%04x-%012x', random() & 0xffffffff, random() & 0xffff, random() & 0xfff, random() & 0x3fff | 0x8000, random() & 0xffffffffffff)),
  "org_id" TEXT COLLATE NOCASE,
  "project_id" TEXT COLLATE NOCASE,
  "assignee" TEXT COLLATE NOCASE,
  "title" TEXT,
  "status" TEXT DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN 'todo' END),
  "due" TEXT,
  "meta" TEXT DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN '{}' END),
  "tags" TEXT DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN '{}' END),
  "cost" NUMERIC,
  "billable" INTEGER DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN 1 END),
  "updated_at" TEXT DEFAULT (CASE WHEN NOT cloudsync_is_sync('') THEN rtrim(rtrim(strftime('%Y-%m-%d %H:%M:%f', 'now'), '0'), '.') || '+00' END),
  PRIMARY KEY ("id")
);
CREATE INDEX "tasks_project_id_org_id_fkey" ON "tasks" ("project_id", "org_id");
SELECT cloudsync_init('cloudsync_notices', 'cls', 0);
SELECT cloudsync_init('comments', 'cls', 0);
SELECT cloudsync_init('members', 'cls', 0);
SELECT cloudsync_init('orgs', 'cls', 0);
SELECT cloudsync_init('project_members', 'cls', 0);
SELECT cloudsync_init('projects', 'cls', 0);
SELECT cloudsync_init('tasks', 'cls', 0);
CREATE TABLE IF NOT EXISTS cloudsync_refused (tbl TEXT, pk BLOB, sqlstate TEXT, message TEXT, col TEXT, value);
CREATE TRIGGER IF NOT EXISTS "cloudsync_notices keeps the newest" AFTER INSERT ON cloudsync_notices BEGIN
  DELETE FROM cloudsync_notices WHERE position < NEW.position;
  DELETE FROM cloudsync_notices_cloudsync WHERE cloudsync_pk_decode(pk, 1) < NEW.position;
END;
CREATE TRIGGER "comments steps to odd versions" AFTER UPDATE OF col_version ON "comments_cloudsync"
  WHEN NEW.site_id = 0 AND NEW.col_version = OLD.col_version + 1
    AND (NEW.col_version % 2 = 0 OR OLD.db_version = 0)
    AND NEW.col_name <> '__[RIP]__' AND instr(NEW.col_name, char(31)) = 0
  BEGIN UPDATE "comments_cloudsync" SET col_version = col_version + 1 + col_version % 2
    WHERE pk = NEW.pk AND col_name = NEW.col_name; END;
CREATE TRIGGER "comments undoes refusals" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'refusal' AND NEW.tbl = 'comments'
  AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'id', "id" FROM "comments" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'task_id', "task_id" FROM "comments" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'author', "author" FROM "comments" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'body', "body" FROM "comments" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM "comments" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY);
  DELETE FROM "comments" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND NOT EXISTS (SELECT 1 FROM "comments_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "comments_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))));
  DELETE FROM "comments_cloudsync" WHERE pk = NEW.pk AND CASE
    WHEN col_name = '__[RIP]__' AND col_version % 2 = 1 THEN NOT EXISTS (SELECT 1 FROM "comments_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "comments_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))))
    WHEN site_id = 0 AND (db_version << 30 | seq) <= NEW.through AND (site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "comments_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) IS NOT TRUE THEN 1
    ELSE col_name <> '__[RIP]__' AND NOT EXISTS (SELECT 1 FROM "comments_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "comments_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) END;
END;
CREATE VIEW "comments to withdraw" (mark, pk, twin) AS SELECT NULL, NULL, NULL WHERE 0;
CREATE TRIGGER "comments withdraws" INSTEAD OF INSERT ON "comments to withdraw"
WHEN NOT EXISTS (SELECT 1 FROM "comments_cloudsync" WHERE pk IN (NEW.pk, NEW.twin) AND site_id = 0
  AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion'))) BEGIN
  DELETE FROM "comments" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1);
  DELETE FROM "comments_cloudsync" WHERE pk IN (NEW.pk, NEW.twin);
END;
CREATE TRIGGER "comments withdraws a row" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawal' AND NEW.tbl = 'comments' AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode("id"), NEW.pk FROM "comments" AS it
    WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1);
END;
CREATE TRIGGER "comments withdraws rows" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawals' AND instr(NEW.tbl, '2b4244fb2663714e') AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "comments" AS it
    WHERE instr(NEW.tbl, '2b4244fb2663714e*e3b0c44298fc1c14') AND 1;
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "comments" AS it
    WHERE instr(NEW.tbl, '2b4244fb2663714e=a56145270ce6b3be') AND lower(replace(replace(replace(it."id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "comments" AS it
    WHERE instr(NEW.tbl, '2b4244fb2663714e=14bc7aeea995cfb0') AND lower(replace(replace(replace(it."task_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "comments" AS it
    WHERE instr(NEW.tbl, '2b4244fb2663714e?14bc7aeea995cfb0') AND it."task_id" IS NULL AND NOT EXISTS (SELECT 1 FROM "comments_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'task_id' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "comments" AS it
    WHERE instr(NEW.tbl, '2b4244fb2663714e=636485868971eac5') AND lower(replace(replace(replace(it."author", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "comments" AS it
    WHERE instr(NEW.tbl, '2b4244fb2663714e?636485868971eac5') AND it."author" IS NULL AND NOT EXISTS (SELECT 1 FROM "comments_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'author' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "comments" AS it
    WHERE instr(NEW.tbl, '2b4244fb2663714e=230d8358dc8e8890') AND it."body" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "comments to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "comments" AS it
    WHERE instr(NEW.tbl, '2b4244fb2663714e?230d8358dc8e8890') AND it."body" IS NULL AND NOT EXISTS (SELECT 1 FROM "comments_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'body' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
END;
CREATE TRIGGER "members steps to odd versions" AFTER UPDATE OF col_version ON "members_cloudsync"
  WHEN NEW.site_id = 0 AND NEW.col_version = OLD.col_version + 1
    AND (NEW.col_version % 2 = 0 OR OLD.db_version = 0)
    AND NEW.col_name <> '__[RIP]__' AND instr(NEW.col_name, char(31)) = 0
  BEGIN UPDATE "members_cloudsync" SET col_version = col_version + 1 + col_version % 2
    WHERE pk = NEW.pk AND col_name = NEW.col_name; END;
CREATE TRIGGER "members undoes refusals" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'refusal' AND NEW.tbl = 'members'
  AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'org_id', "org_id" FROM "members" AS it WHERE "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'user_id', "user_id" FROM "members" AS it WHERE "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'role', "role" FROM "members" AS it WHERE "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'note', "note" FROM "members" AS it WHERE "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM "members" WHERE "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY);
  DELETE FROM "members" WHERE "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY AND NOT EXISTS (SELECT 1 FROM "members_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "members_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))));
  DELETE FROM "members_cloudsync" WHERE pk = NEW.pk AND CASE
    WHEN col_name = '__[RIP]__' AND col_version % 2 = 1 THEN NOT EXISTS (SELECT 1 FROM "members_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "members_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))))
    WHEN site_id = 0 AND (db_version << 30 | seq) <= NEW.through AND (site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "members_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) IS NOT TRUE THEN 1
    ELSE col_name <> '__[RIP]__' AND NOT EXISTS (SELECT 1 FROM "members_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "members_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) END;
END;
CREATE VIEW "members to withdraw" (mark, pk, twin) AS SELECT NULL, NULL, NULL WHERE 0;
CREATE TRIGGER "members withdraws" INSTEAD OF INSERT ON "members to withdraw"
WHEN NOT EXISTS (SELECT 1 FROM "members_cloudsync" WHERE pk IN (NEW.pk, NEW.twin) AND site_id = 0
  AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion'))) BEGIN
  DELETE FROM "members" WHERE "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2);
  DELETE FROM "members_cloudsync" WHERE pk IN (NEW.pk, NEW.twin);
END;
CREATE TRIGGER "members withdraws a row" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawal' AND NEW.tbl = 'members' AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "members to withdraw" SELECT NEW.mark, cloudsync_pk_encode("org_id", "user_id"), NEW.pk FROM "members" AS it
    WHERE "org_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2);
END;
CREATE TRIGGER "members withdraws rows" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawals' AND instr(NEW.tbl, '17373ca1c7634a4b') AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id")) FROM "members" AS it
    WHERE instr(NEW.tbl, '17373ca1c7634a4b*e3b0c44298fc1c14') AND 1;
  INSERT INTO "members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id")) FROM "members" AS it
    WHERE instr(NEW.tbl, '17373ca1c7634a4b=092380cbec19e66c') AND lower(replace(replace(replace(it."org_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id")) FROM "members" AS it
    WHERE instr(NEW.tbl, '17373ca1c7634a4b=f89d6b6960453241') AND lower(replace(replace(replace(it."user_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id")) FROM "members" AS it
    WHERE instr(NEW.tbl, '17373ca1c7634a4b=4b168d88dc872a77') AND it."role" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id")) FROM "members" AS it
    WHERE instr(NEW.tbl, '17373ca1c7634a4b?4b168d88dc872a77') AND it."role" IS NULL AND NOT EXISTS (SELECT 1 FROM "members_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id"))) AND col_name = 'role' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id")) FROM "members" AS it
    WHERE instr(NEW.tbl, '17373ca1c7634a4b=edb465624291e405') AND it."note" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id")) FROM "members" AS it
    WHERE instr(NEW.tbl, '17373ca1c7634a4b?edb465624291e405') AND it."note" IS NULL AND NOT EXISTS (SELECT 1 FROM "members_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."org_id", it."user_id"), cloudsync_pk_encode(lower(it."org_id"), lower(it."user_id"))) AND col_name = 'note' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
END;
CREATE TRIGGER "orgs steps to odd versions" AFTER UPDATE OF col_version ON "orgs_cloudsync"
  WHEN NEW.site_id = 0 AND NEW.col_version = OLD.col_version + 1
    AND (NEW.col_version % 2 = 0 OR OLD.db_version = 0)
    AND NEW.col_name <> '__[RIP]__' AND instr(NEW.col_name, char(31)) = 0
  BEGIN UPDATE "orgs_cloudsync" SET col_version = col_version + 1 + col_version % 2
    WHERE pk = NEW.pk AND col_name = NEW.col_name; END;
CREATE TRIGGER "orgs undoes refusals" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'refusal' AND NEW.tbl = 'orgs'
  AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'id', "id" FROM "orgs" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'name', "name" FROM "orgs" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM "orgs" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY);
  DELETE FROM "orgs" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND NOT EXISTS (SELECT 1 FROM "orgs_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "orgs_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))));
  DELETE FROM "orgs_cloudsync" WHERE pk = NEW.pk AND CASE
    WHEN col_name = '__[RIP]__' AND col_version % 2 = 1 THEN NOT EXISTS (SELECT 1 FROM "orgs_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "orgs_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))))
    WHEN site_id = 0 AND (db_version << 30 | seq) <= NEW.through AND (site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "orgs_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) IS NOT TRUE THEN 1
    ELSE col_name <> '__[RIP]__' AND NOT EXISTS (SELECT 1 FROM "orgs_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "orgs_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) END;
END;
CREATE VIEW "orgs to withdraw" (mark, pk, twin) AS SELECT NULL, NULL, NULL WHERE 0;
CREATE TRIGGER "orgs withdraws" INSTEAD OF INSERT ON "orgs to withdraw"
WHEN NOT EXISTS (SELECT 1 FROM "orgs_cloudsync" WHERE pk IN (NEW.pk, NEW.twin) AND site_id = 0
  AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion'))) BEGIN
  DELETE FROM "orgs" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1);
  DELETE FROM "orgs_cloudsync" WHERE pk IN (NEW.pk, NEW.twin);
END;
CREATE TRIGGER "orgs withdraws a row" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawal' AND NEW.tbl = 'orgs' AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "orgs to withdraw" SELECT NEW.mark, cloudsync_pk_encode("id"), NEW.pk FROM "orgs" AS it
    WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1);
END;
CREATE TRIGGER "orgs withdraws rows" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawals' AND instr(NEW.tbl, '566bf5c5417a55bb') AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "orgs to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "orgs" AS it
    WHERE instr(NEW.tbl, '566bf5c5417a55bb*e3b0c44298fc1c14') AND 1;
  INSERT INTO "orgs to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "orgs" AS it
    WHERE instr(NEW.tbl, '566bf5c5417a55bb=a56145270ce6b3be') AND lower(replace(replace(replace(it."id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "orgs to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "orgs" AS it
    WHERE instr(NEW.tbl, '566bf5c5417a55bb=82a3537ff0dbce7e') AND it."name" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "orgs to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "orgs" AS it
    WHERE instr(NEW.tbl, '566bf5c5417a55bb?82a3537ff0dbce7e') AND it."name" IS NULL AND NOT EXISTS (SELECT 1 FROM "orgs_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'name' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
END;
CREATE TRIGGER "project_members steps to odd versions" AFTER UPDATE OF col_version ON "project_members_cloudsync"
  WHEN NEW.site_id = 0 AND NEW.col_version = OLD.col_version + 1
    AND (NEW.col_version % 2 = 0 OR OLD.db_version = 0)
    AND NEW.col_name <> '__[RIP]__' AND instr(NEW.col_name, char(31)) = 0
  BEGIN UPDATE "project_members_cloudsync" SET col_version = col_version + 1 + col_version % 2
    WHERE pk = NEW.pk AND col_name = NEW.col_name; END;
CREATE TRIGGER "project_members undoes refusals" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'refusal' AND NEW.tbl = 'project_members'
  AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'project_id', "project_id" FROM "project_members" AS it WHERE "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'user_id', "user_id" FROM "project_members" AS it WHERE "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'org_id', "org_id" FROM "project_members" AS it WHERE "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM "project_members" WHERE "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY);
  DELETE FROM "project_members" WHERE "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2) COLLATE BINARY AND NOT EXISTS (SELECT 1 FROM "project_members_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "project_members_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))));
  DELETE FROM "project_members_cloudsync" WHERE pk = NEW.pk AND CASE
    WHEN col_name = '__[RIP]__' AND col_version % 2 = 1 THEN NOT EXISTS (SELECT 1 FROM "project_members_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "project_members_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))))
    WHEN site_id = 0 AND (db_version << 30 | seq) <= NEW.through AND (site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "project_members_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) IS NOT TRUE THEN 1
    ELSE col_name <> '__[RIP]__' AND NOT EXISTS (SELECT 1 FROM "project_members_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "project_members_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) END;
END;
CREATE VIEW "project_members to withdraw" (mark, pk, twin) AS SELECT NULL, NULL, NULL WHERE 0;
CREATE TRIGGER "project_members withdraws" INSTEAD OF INSERT ON "project_members to withdraw"
WHEN NOT EXISTS (SELECT 1 FROM "project_members_cloudsync" WHERE pk IN (NEW.pk, NEW.twin) AND site_id = 0
  AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion'))) BEGIN
  DELETE FROM "project_members" WHERE "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2);
  DELETE FROM "project_members_cloudsync" WHERE pk IN (NEW.pk, NEW.twin);
END;
CREATE TRIGGER "project_members withdraws a row" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawal' AND NEW.tbl = 'project_members' AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "project_members to withdraw" SELECT NEW.mark, cloudsync_pk_encode("project_id", "user_id"), NEW.pk FROM "project_members" AS it
    WHERE "project_id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "user_id" = cloudsync_pk_decode((SELECT NEW.pk), 2);
END;
CREATE TRIGGER "project_members withdraws rows" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawals' AND instr(NEW.tbl, '644c8f6f231717e0') AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "project_members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."project_id", it."user_id"), cloudsync_pk_encode(lower(it."project_id"), lower(it."user_id")) FROM "project_members" AS it
    WHERE instr(NEW.tbl, '644c8f6f231717e0*e3b0c44298fc1c14') AND 1;
  INSERT INTO "project_members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."project_id", it."user_id"), cloudsync_pk_encode(lower(it."project_id"), lower(it."user_id")) FROM "project_members" AS it
    WHERE instr(NEW.tbl, '644c8f6f231717e0=ff7056300b3e7b51') AND lower(replace(replace(replace(it."project_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "project_members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."project_id", it."user_id"), cloudsync_pk_encode(lower(it."project_id"), lower(it."user_id")) FROM "project_members" AS it
    WHERE instr(NEW.tbl, '644c8f6f231717e0=f89d6b6960453241') AND lower(replace(replace(replace(it."user_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "project_members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."project_id", it."user_id"), cloudsync_pk_encode(lower(it."project_id"), lower(it."user_id")) FROM "project_members" AS it
    WHERE instr(NEW.tbl, '644c8f6f231717e0=092380cbec19e66c') AND lower(replace(replace(replace(it."org_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "project_members to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."project_id", it."user_id"), cloudsync_pk_encode(lower(it."project_id"), lower(it."user_id")) FROM "project_members" AS it
    WHERE instr(NEW.tbl, '644c8f6f231717e0?092380cbec19e66c') AND it."org_id" IS NULL AND NOT EXISTS (SELECT 1 FROM "project_members_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."project_id", it."user_id"), cloudsync_pk_encode(lower(it."project_id"), lower(it."user_id"))) AND col_name = 'org_id' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
END;
CREATE TRIGGER "projects steps to odd versions" AFTER UPDATE OF col_version ON "projects_cloudsync"
  WHEN NEW.site_id = 0 AND NEW.col_version = OLD.col_version + 1
    AND (NEW.col_version % 2 = 0 OR OLD.db_version = 0)
    AND NEW.col_name <> '__[RIP]__' AND instr(NEW.col_name, char(31)) = 0
  BEGIN UPDATE "projects_cloudsync" SET col_version = col_version + 1 + col_version % 2
    WHERE pk = NEW.pk AND col_name = NEW.col_name; END;
CREATE TRIGGER "projects undoes refusals" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'refusal' AND NEW.tbl = 'projects'
  AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'id', "id" FROM "projects" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'org_id', "org_id" FROM "projects" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'name', "name" FROM "projects" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'created_by', "created_by" FROM "projects" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM "projects" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY);
  DELETE FROM "projects" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND NOT EXISTS (SELECT 1 FROM "projects_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "projects_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))));
  DELETE FROM "projects_cloudsync" WHERE pk = NEW.pk AND CASE
    WHEN col_name = '__[RIP]__' AND col_version % 2 = 1 THEN NOT EXISTS (SELECT 1 FROM "projects_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "projects_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))))
    WHEN site_id = 0 AND (db_version << 30 | seq) <= NEW.through AND (site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "projects_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) IS NOT TRUE THEN 1
    ELSE col_name <> '__[RIP]__' AND NOT EXISTS (SELECT 1 FROM "projects_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "projects_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) END;
END;
CREATE VIEW "projects to withdraw" (mark, pk, twin) AS SELECT NULL, NULL, NULL WHERE 0;
CREATE TRIGGER "projects withdraws" INSTEAD OF INSERT ON "projects to withdraw"
WHEN NOT EXISTS (SELECT 1 FROM "projects_cloudsync" WHERE pk IN (NEW.pk, NEW.twin) AND site_id = 0
  AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion'))) BEGIN
  DELETE FROM "projects" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1);
  DELETE FROM "projects_cloudsync" WHERE pk IN (NEW.pk, NEW.twin);
END;
CREATE TRIGGER "projects withdraws a row" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawal' AND NEW.tbl = 'projects' AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode("id"), NEW.pk FROM "projects" AS it
    WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1);
END;
CREATE TRIGGER "projects withdraws rows" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawals' AND instr(NEW.tbl, '2577c0f557b2e4b5') AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "projects" AS it
    WHERE instr(NEW.tbl, '2577c0f557b2e4b5*e3b0c44298fc1c14') AND 1;
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "projects" AS it
    WHERE instr(NEW.tbl, '2577c0f557b2e4b5=a56145270ce6b3be') AND lower(replace(replace(replace(it."id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "projects" AS it
    WHERE instr(NEW.tbl, '2577c0f557b2e4b5=092380cbec19e66c') AND lower(replace(replace(replace(it."org_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "projects" AS it
    WHERE instr(NEW.tbl, '2577c0f557b2e4b5?092380cbec19e66c') AND it."org_id" IS NULL AND NOT EXISTS (SELECT 1 FROM "projects_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'org_id' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "projects" AS it
    WHERE instr(NEW.tbl, '2577c0f557b2e4b5=82a3537ff0dbce7e') AND it."name" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "projects" AS it
    WHERE instr(NEW.tbl, '2577c0f557b2e4b5?82a3537ff0dbce7e') AND it."name" IS NULL AND NOT EXISTS (SELECT 1 FROM "projects_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'name' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "projects" AS it
    WHERE instr(NEW.tbl, '2577c0f557b2e4b5=117dbb19db72ab17') AND lower(replace(replace(replace(it."created_by", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "projects to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "projects" AS it
    WHERE instr(NEW.tbl, '2577c0f557b2e4b5?117dbb19db72ab17') AND it."created_by" IS NULL AND NOT EXISTS (SELECT 1 FROM "projects_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'created_by' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
END;
CREATE TRIGGER "tasks steps to odd versions" AFTER UPDATE OF col_version ON "tasks_cloudsync"
  WHEN NEW.site_id = 0 AND NEW.col_version = OLD.col_version + 1
    AND (NEW.col_version % 2 = 0 OR OLD.db_version = 0)
    AND NEW.col_name <> '__[RIP]__' AND instr(NEW.col_name, char(31)) = 0
  BEGIN UPDATE "tasks_cloudsync" SET col_version = col_version + 1 + col_version % 2
    WHERE pk = NEW.pk AND col_name = NEW.col_name; END;
CREATE TRIGGER "tasks undoes refusals" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'refusal' AND NEW.tbl = 'tasks'
  AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'id', "id" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'org_id', "org_id" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'project_id', "project_id" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'assignee', "assignee" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'title', "title" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'status', "status" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'due', "due" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'meta', "meta" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'tags', "tags" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'cost', "cost" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'billable', "billable" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, 'updated_at', "updated_at" FROM "tasks" AS it WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY;
  INSERT INTO cloudsync_refused SELECT NEW.tbl, NEW.pk, NEW.sqlstate, NEW.message, NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM "tasks" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY);
  DELETE FROM "tasks" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) AND "id" = cloudsync_pk_decode((SELECT NEW.pk), 1) COLLATE BINARY AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))));
  DELETE FROM "tasks_cloudsync" WHERE pk = NEW.pk AND CASE
    WHEN col_name = '__[RIP]__' AND col_version % 2 = 1 THEN NOT EXISTS (SELECT 1 FROM "tasks_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through))))
    WHEN site_id = 0 AND (db_version << 30 | seq) <= NEW.through AND (site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) IS NOT TRUE THEN 1
    ELSE col_name <> '__[RIP]__' AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync" WHERE pk = NEW.pk AND site_id = 0 AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion') AND NOT ((db_version << 30 | seq) <= NEW.through AND EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk = NEW.pk AND site_id = 0 AND (db_version << 30 | seq) = NEW.through)))) END;
END;
CREATE VIEW "tasks to withdraw" (mark, pk, twin) AS SELECT NULL, NULL, NULL WHERE 0;
CREATE TRIGGER "tasks withdraws" INSTEAD OF INSERT ON "tasks to withdraw"
WHEN NOT EXISTS (SELECT 1 FROM "tasks_cloudsync" WHERE pk IN (NEW.pk, NEW.twin) AND site_id = 0
  AND ((db_version << 30 | seq) > NEW.mark OR db_version > (SELECT CAST(value AS INTEGER) FROM cloudsync_settings WHERE key = 'send_dbversion'))) BEGIN
  DELETE FROM "tasks" WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1);
  DELETE FROM "tasks_cloudsync" WHERE pk IN (NEW.pk, NEW.twin);
END;
CREATE TRIGGER "tasks withdraws a row" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawal' AND NEW.tbl = 'tasks' AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode("id"), NEW.pk FROM "tasks" AS it
    WHERE "id" = cloudsync_pk_decode((SELECT NEW.pk), 1);
END;
CREATE TRIGGER "tasks withdraws rows" AFTER INSERT ON cloudsync_notices
WHEN NEW.kind = 'withdrawals' AND instr(NEW.tbl, '085154084c742759') AND NOT EXISTS (SELECT 1 FROM cloudsync_notices WHERE position > NEW.position) BEGIN
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759*e3b0c44298fc1c14') AND 1;
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=a56145270ce6b3be') AND lower(replace(replace(replace(it."id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=092380cbec19e66c') AND lower(replace(replace(replace(it."org_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?092380cbec19e66c') AND it."org_id" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'org_id' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=ff7056300b3e7b51') AND lower(replace(replace(replace(it."project_id", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?ff7056300b3e7b51') AND it."project_id" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'project_id' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=53a9d65d3627dbc7') AND lower(replace(replace(replace(it."assignee", '-', ''), '{', ''), '}', '')) = lower(replace(replace(replace(cloudsync_pk_decode(NEW.pk, 1), '-', ''), '{', ''), '}', ''));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?53a9d65d3627dbc7') AND it."assignee" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'assignee' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=aaf2320646108059') AND it."title" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?aaf2320646108059') AND it."title" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'title' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=073c1634c496cdb6') AND it."status" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?073c1634c496cdb6') AND it."status" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'status' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=458a4770df2b51b5') AND it."due" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?458a4770df2b51b5') AND it."due" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'due' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=ea3bd73e2b506e00') AND it."meta" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?ea3bd73e2b506e00') AND it."meta" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'meta' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=978c2f8941354cf5') AND it."tags" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?978c2f8941354cf5') AND it."tags" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'tags' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?9f82f7b375f4aa1b') AND it."cost" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'cost' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=695c0d41c5c03f29') AND it."billable" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?695c0d41c5c03f29') AND it."billable" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'billable' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759=20f1cce223f68ee6') AND it."updated_at" = cloudsync_pk_decode(NEW.pk, 1);
  INSERT INTO "tasks to withdraw" SELECT NEW.mark, cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id")) FROM "tasks" AS it
    WHERE instr(NEW.tbl, '085154084c742759?20f1cce223f68ee6') AND it."updated_at" IS NULL AND NOT EXISTS (SELECT 1 FROM "tasks_cloudsync"
      WHERE pk IN (cloudsync_pk_encode(it."id"), cloudsync_pk_encode(lower(it."id"))) AND col_name = 'updated_at' COLLATE NOCASE AND (col_version, site_id) <> (0, 0));
END;
REPLACE INTO "orgs_cloudsync" (pk, col_name, col_version, db_version, site_id, seq)
  VALUES (cloudsync_pk_encode(x'00636c6f756473796e633a2068656c6c6f'), '__[RIP]__', 2, cloudsync_db_version_next(0), 0, cloudsync_seq());

