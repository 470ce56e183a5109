-- What the oracle adds to the example, so that policies of every shape have something to read.
ALTER TABLE members ADD note text DEFAULT 'private';

CREATE TABLE auth.users (id uuid PRIMARY KEY, is_admin boolean);
CREATE TABLE blocks (who uuid, whom uuid, PRIMARY KEY (who, whom));
CREATE TABLE watchers (who uuid, task uuid, PRIMARY KEY (who, task));
CREATE TABLE passes (who uuid, project uuid, expires timestamptz, PRIMARY KEY (who, project));
CREATE TABLE tree (child uuid PRIMARY KEY, parent uuid CHECK (parent < child));
CREATE VIEW watched AS SELECT task FROM watchers WHERE who = auth.uid();
GRANT SELECT ON blocks, passes, tree, watched TO authenticated;

CREATE FUNCTION auth.claim(name text) RETURNS text LANGUAGE sql STABLE
    AS $$ SELECT current_setting('request.jwt.claims')::jsonb ->> name $$;
-- The time passes without any transaction.
CREATE FUNCTION auth.now() RETURNS timestamptz LANGUAGE sql STABLE RETURN current_setting('test.now')::timestamptz;
CREATE FUNCTION private.is_admin() RETURNS boolean LANGUAGE sql SECURITY DEFINER
    AS $$ SELECT is_admin FROM auth.users WHERE id = auth.uid() $$;
CREATE FUNCTION private.can_see(project uuid) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER
    AS $$ SELECT EXISTS (SELECT FROM public.project_members WHERE (project_id, user_id) = (project, auth.uid())) $$;
CREATE FUNCTION private.is_in_my_tree(project uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    WHILE project IS NOT NULL AND NOT private.can_see(project) LOOP
        project = (SELECT parent FROM tree WHERE child = project);
    END LOOP;
    RETURN project IS NOT NULL;
END $$;
CREATE FUNCTION private.manages(org uuid, who uuid) RETURNS boolean LANGUAGE plpgsql STABLE SECURITY DEFINER AS $$
DECLARE found bigint;
BEGIN
    EXECUTE format('SELECT count(*) FROM %s WHERE org_id = $1 AND user_id IN ($2, auth.uid())', 'public.members') INTO found USING org, who;
    RETURN found = 2;
END $$;
-- It is nothing of the kind.
CREATE FUNCTION private.has_pass(uuid) RETURNS boolean LANGUAGE plpgsql IMMUTABLE
    AS $$ BEGIN RETURN EXISTS (SELECT FROM passes WHERE (who, project) = (auth.uid(), $1)); END $$;
CREATE FUNCTION private.is_assigned(task uuid) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER
BEGIN ATOMIC SELECT EXISTS (SELECT FROM public.tasks WHERE id = task AND assignee = auth.uid()); END;

ALTER POLICY use ON tasks RENAME TO see;
CREATE POLICY add ON tasks FOR INSERT WITH CHECK (assignee = auth.uid() OR project_id IN (SELECT private.my_projects()));
CREATE POLICY edit ON tasks FOR UPDATE USING (assignee = auth.uid() OR project_id IN (SELECT private.my_projects()));
CREATE POLICY remove ON tasks FOR DELETE USING (assignee = auth.uid() OR project_id IN (SELECT private.my_projects()));
ALTER POLICY use ON project_members RENAME TO see;

-- Schema `past` has the same tables and SELECT policies. They hold every row that has been stored, even for
-- a moment, and a made-up one for each image that a row could have.
CREATE SCHEMA past;
GRANT USAGE ON SCHEMA past TO authenticated;
CREATE FUNCTION past.remember() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    EXECUTE format('INSERT INTO past.%I SELECT ($1).*, true', TG_TABLE_NAME) USING NEW;
    IF TG_TABLE_NAME = 'tasks' AND TG_OP = 'INSERT' THEN
        INSERT INTO past.comments (task_id, author) SELECT NEW.id, past.pool('e', 4);
    END IF;
    RETURN NULL;
END $$;
CREATE FUNCTION past.pool(kind text, size int) RETURNS SETOF uuid LANGUAGE sql
    AS $$ SELECT (kind || 'abcdef0-0000-4000-8000-' || lpad(to_hex(n), 12, '0'))::uuid FROM generate_series(0, size - 1) n $$;
DO $$ DECLARE name text; BEGIN FOR name IN SELECT table_name FROM cloudsync_tables LOOP
    EXECUTE format('CREATE TABLE past.%1$I AS SELECT *, false AS is_real FROM %1$I; ALTER TABLE past.%1$I ENABLE ROW LEVEL SECURITY;
        CREATE TRIGGER remember AFTER INSERT OR UPDATE ON %1$I FOR EACH ROW EXECUTE FUNCTION past.remember()', name);
    EXECUTE (SELECT format('CREATE POLICY see ON past.%I USING (%s)', name, qual) FROM pg_policies
        WHERE (schemaname, tablename, policyname) = ('public', name, 'see'));
END LOOP; END $$;
INSERT INTO past.orgs (id) SELECT past.pool('a', 2);
INSERT INTO past.members (org_id, user_id) SELECT * FROM past.pool('a', 2) a, past.pool('e', 4) e;
INSERT INTO past.projects (id, org_id, created_by) SELECT * FROM past.pool('b', 4) b, past.pool('a', 2) a, past.pool('e', 4) e;
INSERT INTO past.project_members (project_id, user_id) SELECT * FROM past.pool('b', 4) b, past.pool('e', 4) e;
INSERT INTO past.tasks (org_id, project_id, assignee, status, tags, due)
    SELECT * FROM past.pool('a', 2) a, past.pool('b', 4) b, past.pool('e', 4) e, unnest('{todo, done}'::task_status[]) status,
        (VALUES ('{}'::text[]), ('{x}')) tags, unnest('{NULL, 2027-01-01Z, 2027-01-02Z, 2027-01-03Z}'::timestamptz[]) due;

CREATE VIEW past.visible WITH (security_invoker) AS
    SELECT 'orgs' AS name, id::text AS key, is_real, ARRAY[id]::text[] AS image FROM past.orgs
    UNION ALL SELECT 'members', org_id || ',' || user_id, is_real, ARRAY[org_id, user_id]::text[] FROM past.members
    UNION ALL SELECT 'projects', id::text, is_real, ARRAY[id, org_id, created_by]::text[] FROM past.projects
    UNION ALL SELECT 'project_members', project_id || ',' || user_id, is_real, ARRAY[project_id, user_id]::text[] FROM past.project_members
    UNION ALL SELECT 'comments', id::text, is_real, ARRAY[task_id, author]::text[] FROM past.comments
    UNION ALL SELECT 'tasks', id::text, is_real,
        ARRAY[org_id::text, project_id::text, assignee::text, status::text, tags::text, due || ':00'] FROM past.tasks;
CREATE FUNCTION past.images_of(name text) RETURNS SETOF text LANGUAGE sql STABLE SECURITY DEFINER
    AS $$ SELECT name || image::text FROM past.visible WHERE is_real AND name || ' ' || key = $1 $$;
GRANT SELECT ON ALL TABLES IN SCHEMA past TO authenticated;
