//! Random migrations: SELECT policies of every shape, functions, grants and row security.

use fastrand::Rng;

const FOR_ANY_TABLE: [&str; 3] = [
    "private.is_admin()",
    "(SELECT pg_has_role('auditor', 'member'))",
    "auth.claim('level')::int > 1",
];

const FOR_PROJECTS: [&str; 6] = [
    "id IN (SELECT private.my_projects())",
    "org_id IN (SELECT org_id FROM members WHERE user_id = auth.uid())",
    "private.can_see(id)",
    "private.is_in_my_tree(id)",
    "created_by = auth.uid()",
    "org_id = ANY (ARRAY(SELECT private.my_orgs('admin')))",
];

const FOR_TASKS: [&str; 17] = [
    "assignee = (SELECT auth.uid())",
    "project_id IN (SELECT private.my_projects())",
    "EXISTS (SELECT FROM public.projects p WHERE p.id = tasks.project_id)",
    "EXISTS (SELECT FROM public.projects p JOIN members m USING (org_id) WHERE p.id = tasks.project_id AND m.user_id = auth.uid())",
    "id IN (TABLE watched)",
    "private.can_see(project_id)",
    "private.is_in_my_tree(project_id) = true",
    "private.manages(org_id, assignee)",
    "private.has_pass(project_id)",
    "project_id IN (WITH RECURSIVE mine (id) AS (SELECT private.my_projects()
         UNION SELECT child FROM tree JOIN mine ON parent = id) TABLE mine)",
    "project_id IN (SELECT project FROM passes WHERE who = auth.uid() AND expires > auth.now())",
    "status = 'done' AND NOT EXISTS (SELECT FROM blocks WHERE (who, whom) = (auth.uid(), assignee))",
    "project_id IN (SELECT private.my_projects()) AND due > auth.now() - interval '36 hours'",
    "due > auth.now() - interval '12 hours'",
    "status = 'done'",
    "auth.claim('level')::int > 0 AND status <> 'done'",
    "tags && ARRAY[auth.claim('tag')]",
];

const RESTRICTING_TASKS: [&str; 5] = [
    "org_id = auth.claim('part')::uuid",
    "auth.claim('level') = '0' OR org_id = auth.claim('part')::uuid",
    "NOT EXISTS (SELECT FROM blocks WHERE (who, whom) = (auth.uid(), assignee))",
    "due IS NULL OR due > auth.now() - interval '36 hours'",
    "tags = '{}'",
];

const FOR_COMMENTS: [&str; 6] = [
    "EXISTS (SELECT FROM public.tasks t WHERE t.id = task_id)",
    "task_id IN (SELECT id FROM public.tasks)",
    "EXISTS (SELECT FROM public.tasks t JOIN public.projects p ON p.id = t.project_id WHERE t.id = task_id)",
    "author = auth.uid()",
    "private.is_assigned(task_id)",
    "task_id IN (SELECT id FROM public.tasks) AND author NOT IN (SELECT whom FROM blocks WHERE who = auth.uid())",
];

const BODIES_OF_CAN_SEE: [&str; 3] = [
    "EXISTS (SELECT FROM public.project_members WHERE (project_id, user_id) = (project, auth.uid()))",
    "project IN (SELECT id FROM public.projects WHERE org_id IN (SELECT private.my_orgs()))",
    "project IN (SELECT id FROM public.projects WHERE created_by = auth.uid())",
];

/// The cluster's roles. A token can be for `manager`, who has policies of its own.
pub const ROLES: &str = "
    CREATE ROLE manager IN ROLE authenticated; CREATE ROLE auditor ADMIN owner;
    CREATE ROLE gateway LOGIN NOINHERIT IN ROLE authenticated, manager";

/// `{table}` stands for the table, which is in two schemas.
fn in_both(table: &str, sql: &str) -> String {
    ["public", "past"]
        .map(|schema| sql.replace("{table}", &format!("{schema}.{table}")) + ";")
        .concat()
}

/// Replaces all of a table's SELECT policies.
pub fn of_table(table: &str, rng: &mut Rng) -> String {
    let own = match table {
        "projects" => &FOR_PROJECTS[..],
        "tasks" => &FOR_TASKS,
        _ => &FOR_COMMENTS,
    };
    let branch = |rng: &mut Rng| match rng.u8(..6) {
        0 => FOR_ANY_TABLE[rng.usize(..FOR_ANY_TABLE.len())],
        _ => own[rng.usize(..own.len())],
    };
    let mut sql = String::new();
    for name in ["see", "more", "narrow"] {
        sql += &format!("DROP POLICY IF EXISTS {name} ON {{table}};");
    }
    let branches = Vec::from_iter((0..rng.u8(1..3)).map(|_| format!("({})", branch(rng))));
    sql += &format!("CREATE POLICY see ON {{table}} FOR SELECT USING ({});", branches.join(" OR "));
    if rng.bool() {
        let role = ["PUBLIC", "manager"][rng.usize(..2)];
        sql += &format!(
            "CREATE POLICY more ON {{table}} FOR SELECT TO {role} USING ({});",
            branch(rng)
        );
    }
    if table == "tasks" && rng.u8(..3) == 0 {
        let condition = RESTRICTING_TASKS[rng.usize(..RESTRICTING_TASKS.len())];
        sql += &format!(
            "CREATE POLICY narrow ON {{table}} AS RESTRICTIVE FOR SELECT USING ({condition})"
        );
    }
    in_both(table, &sql)
}

pub fn migration(rng: &mut Rng) -> String {
    let table = ["projects", "tasks", "tasks", "comments"][rng.usize(..4)];
    match rng.u8(..14) {
        0..5 => of_table(table, rng),
        5 | 6 => format!(
            "CREATE OR REPLACE FUNCTION private.can_see(project uuid) RETURNS boolean LANGUAGE sql STABLE SECURITY DEFINER
             AS $$ SELECT {} $$",
            BODIES_OF_CAN_SEE[rng.usize(..BODIES_OF_CAN_SEE.len())]
        ),
        7 => in_both(table, "ALTER TABLE {table} DISABLE ROW LEVEL SECURITY"),
        8 | 9 => ["projects", "tasks", "comments"].map(|it| in_both(it, "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY")).concat(),
        10 => "REVOKE SELECT ON members FROM authenticated; GRANT SELECT (org_id, user_id, role) ON members TO authenticated".into(),
        11 => "REVOKE SELECT ON orgs FROM authenticated".into(),
        12 => "GRANT SELECT ON orgs, members TO authenticated".into(),
        _ => ["GRANT auditor TO manager", "REVOKE auditor FROM manager"][rng.usize(..2)].into(),
    }
}
