-- A multi-tenant app as people write it on Supabase. Only its last statement is there for sync.
-- A task is seen by its assignee, its project's members and its organisation's admins, and a comment with its task.
-- It needs the role `authenticated`.

CREATE SCHEMA auth;
CREATE SCHEMA private;
GRANT USAGE ON SCHEMA auth, private TO authenticated;
CREATE FUNCTION auth.uid() RETURNS uuid LANGUAGE sql STABLE
RETURN (nullif(current_setting('request.jwt.claims', true), '')::jsonb ->> 'sub')::uuid;

CREATE TYPE task_status AS ENUM ('todo', 'doing', 'done');

CREATE TABLE orgs (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), name text NOT NULL UNIQUE);
CREATE TABLE members (
    org_id uuid REFERENCES orgs ON DELETE CASCADE,
    user_id uuid,
    role text NOT NULL DEFAULT 'member' CHECK (role IN ('admin', 'member')),
    PRIMARY KEY (org_id, user_id));
CREATE TABLE projects (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    org_id uuid NOT NULL REFERENCES orgs ON DELETE CASCADE,
    name text NOT NULL,
    created_by uuid DEFAULT auth.uid(),
    UNIQUE (id, org_id), UNIQUE (org_id, name));
CREATE TABLE project_members (
    project_id uuid,
    user_id uuid,
    org_id uuid NOT NULL,
    PRIMARY KEY (project_id, user_id),
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id) ON UPDATE CASCADE ON DELETE CASCADE);
CREATE TABLE tasks (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    org_id uuid NOT NULL,
    project_id uuid NOT NULL,
    assignee uuid,
    title text NOT NULL,
    status task_status NOT NULL DEFAULT 'todo',
    due timestamptz,
    meta jsonb NOT NULL DEFAULT '{}',
    tags text[] NOT NULL DEFAULT '{}',
    cost numeric(12, 2),
    billable boolean NOT NULL DEFAULT true,
    updated_at timestamptz NOT NULL DEFAULT now(),
    FOREIGN KEY (project_id, org_id) REFERENCES projects (id, org_id) ON UPDATE CASCADE ON DELETE CASCADE);
CREATE TABLE comments (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    task_id uuid NOT NULL REFERENCES tasks ON DELETE CASCADE,
    author uuid NOT NULL DEFAULT auth.uid(),
    body text NOT NULL);
CREATE INDEX ON members (user_id);
CREATE INDEX ON project_members (user_id);
CREATE INDEX ON tasks (project_id);
CREATE INDEX ON tasks (assignee);
CREATE INDEX ON comments (task_id);

CREATE FUNCTION private.touch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN new.updated_at = now(); RETURN new; END $$;
CREATE TRIGGER touch BEFORE UPDATE ON tasks FOR EACH ROW EXECUTE FUNCTION private.touch();

CREATE FUNCTION private.add_creator() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = '' AS $$
BEGIN
    INSERT INTO public.project_members SELECT new.id, new.created_by, new.org_id WHERE new.created_by IS NOT NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER add_creator AFTER INSERT ON projects FOR EACH ROW EXECUTE FUNCTION private.add_creator();

CREATE FUNCTION private.my_orgs(as_role text DEFAULT NULL) RETURNS SETOF uuid LANGUAGE sql STABLE SECURITY DEFINER SET search_path = ''
AS $$ SELECT org_id FROM public.members WHERE user_id = auth.uid() AND role = coalesce(as_role, role) $$;
CREATE FUNCTION private.my_projects() RETURNS SETOF uuid LANGUAGE sql STABLE SECURITY DEFINER SET search_path = ''
AS $$ SELECT project_id FROM public.project_members WHERE user_id = auth.uid()
      UNION SELECT id FROM public.projects WHERE org_id IN (SELECT private.my_orgs('admin')) $$;

GRANT SELECT, INSERT, UPDATE, DELETE ON orgs, members, projects, project_members, tasks, comments TO authenticated;
ALTER TABLE orgs ENABLE ROW LEVEL SECURITY;
ALTER TABLE members ENABLE ROW LEVEL SECURITY;
ALTER TABLE projects ENABLE ROW LEVEL SECURITY;
ALTER TABLE project_members ENABLE ROW LEVEL SECURITY;
ALTER TABLE tasks ENABLE ROW LEVEL SECURITY;
ALTER TABLE comments ENABLE ROW LEVEL SECURITY;
CREATE POLICY see ON orgs FOR SELECT USING (id IN (SELECT private.my_orgs()));
CREATE POLICY see ON members FOR SELECT USING (org_id IN (SELECT private.my_orgs()));
CREATE POLICY see ON projects FOR SELECT USING (id IN (SELECT private.my_projects()));
CREATE POLICY add ON projects FOR INSERT WITH CHECK (org_id IN (SELECT private.my_orgs()));
CREATE POLICY edit ON projects FOR UPDATE USING (id IN (SELECT private.my_projects()));
CREATE POLICY remove ON projects FOR DELETE USING (org_id IN (SELECT private.my_orgs('admin')));
CREATE POLICY use ON project_members USING (project_id IN (SELECT private.my_projects()));
CREATE POLICY use ON tasks USING (assignee = (SELECT auth.uid()) OR project_id IN (SELECT private.my_projects()));
CREATE POLICY see ON comments FOR SELECT USING (EXISTS (SELECT FROM tasks t WHERE t.id = task_id));
CREATE POLICY add ON comments FOR INSERT WITH CHECK (author = (SELECT auth.uid()) AND EXISTS (SELECT FROM tasks t WHERE t.id = task_id));
CREATE POLICY edit ON comments FOR UPDATE USING (author = (SELECT auth.uid()));
CREATE POLICY remove ON comments FOR DELETE USING (author = (SELECT auth.uid()));

SELECT cloudsync_init(name) FROM unnest('{orgs, members, projects, project_members, tasks, comments}'::text[]) name;
