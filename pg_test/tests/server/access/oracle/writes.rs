//! Random writes to the oracle's tables. Keys come from small pools, so that they meet and are used again.

use cloudsync_pg_test::fixtures::teams::id;
use fastrand::Rng;

/// Quoted, and each drawn anew.
struct Keys {
    org: String,
    project: String,
    task: String,
    comment: String,
    user: String,
}

impl Keys {
    fn draw(rng: &mut Rng) -> Self {
        let mut key = |kind, pool| format!("'{}'", id(kind, rng.u32(..pool)));
        Self {
            org: key('a', 2),
            project: key('b', 4),
            task: key('c', 16),
            comment: key('d', 12),
            user: key('e', 4),
        }
    }
}

pub fn first_rows() -> String {
    let rng = &mut Rng::with_seed(0);
    let mut sql = String::new();
    for (kind, count) in [
        (0, 6),
        (2, 8),
        (5, 8),
        (8, 6),
        (13, 20),
        (18, 8),
        (22, 5),
        (24, 3),
        (26, 3),
        (28, 2),
        (30, 12),
    ] {
        (0..count).for_each(|_| sql += &format!("{};", of_kind(kind, rng)));
    }
    sql
}

pub fn on_server(rng: &mut Rng) -> String {
    let kind = rng.u8(..32);
    // These take much with them.
    let is_too_soon = matches!(kind, 1 | 7) && rng.u8(..4) > 0;
    of_kind(if is_too_soon { 5 } else { kind }, rng)
}

fn of_kind(kind: u8, rng: &mut Rng) -> String {
    let Keys { org, project, task, comment, user } = Keys::draw(rng);
    let role = ["'admin'", "'member'"][rng.usize(..2)];
    let place = format!("org_id, id FROM projects WHERE id = {project}");
    let day = format!("'2027-01-0{}Z'", rng.u8(1..4));
    let or_not = "ON CONFLICT DO NOTHING";
    match kind {
        0 => format!("INSERT INTO orgs VALUES ({org}, {org}) {or_not}"),
        1 => format!(
            "DELETE FROM orgs WHERE id = {org}; INSERT INTO orgs VALUES ({org}, {org}) {or_not}"
        ),
        2 | 3 => format!(
            "INSERT INTO members VALUES ({org}, {user}, {role}) ON CONFLICT (org_id, user_id) DO UPDATE SET role = {role}"
        ),
        4 => format!("DELETE FROM members WHERE (org_id, user_id) = ({org}, {user})"),
        5 => format!("INSERT INTO projects VALUES ({project}, {org}, {project}, {user}) {or_not}"),
        6 => format!("UPDATE projects SET org_id = {org} WHERE id = {project}"),
        7 => format!("DELETE FROM projects WHERE id = {project}"),
        8 | 9 => format!(
            "INSERT INTO project_members (user_id, org_id, project_id) SELECT {user}, {place} {or_not}"
        ),
        10 | 11 => {
            format!("DELETE FROM project_members WHERE (project_id, user_id) = ({project}, {user})")
        }
        12 => {
            let change = ["status = 'done'", "status = 'todo'", "tags = '{x}'", "tags = '{}'"][rng.usize(..4)];
            format!("UPDATE tasks SET {change} WHERE id = {task}")
        }
        13 | 14 => format!(
            "INSERT INTO tasks (id, assignee, title, org_id, project_id) SELECT {task}, {user}, 'new', {place} {or_not}"
        ),
        15 | 16 => {
            format!("UPDATE tasks SET (org_id, project_id) = (SELECT {place}) WHERE id = {task}")
        }
        17 | 20 => format!("UPDATE tasks SET assignee = {user} WHERE id = {task}"),
        18 | 19 => format!(
            "INSERT INTO comments (id, task_id, author, body) SELECT {comment}, id, {user}, 'new' FROM tasks WHERE id = {task} {or_not}"
        ),
        21 => format!("DELETE FROM tasks WHERE id = {task}"),
        22 | 23 => toggle("watchers", &format!("{user}, {task}")),
        24 | 25 => toggle("blocks", &format!("{user}, {}", Keys::draw(rng).user)),
        26 | 27 => format!(
            "INSERT INTO passes VALUES ({user}, {project}, {day}) ON CONFLICT (who, project) DO UPDATE SET expires = {day};
             DELETE FROM passes WHERE who = {user} AND project <> {project} AND expires = {day}"
        ),
        28 => format!(
            "DELETE FROM tree WHERE child = {project}; INSERT INTO tree SELECT {project}, {0} WHERE {0} < {project}",
            Keys::draw(rng).project
        ),
        29 => format!(
            "INSERT INTO auth.users VALUES ({user}, true) ON CONFLICT (id) DO UPDATE SET is_admin = NOT users.is_admin"
        ),
        _ => format!("UPDATE tasks SET due = {day} WHERE id = {task}"),
    }
}

/// Deletes that row, or else inserts it.
fn toggle(table: &str, values: &str) -> String {
    format!(
        "WITH gone AS (DELETE FROM {table} WHERE {table} = ({values})::{table} RETURNING 1)
         INSERT INTO {table} SELECT {values} WHERE NOT EXISTS (TABLE gone)"
    )
}

/// `text` is unique, and may become a task's title.
pub fn on_device(rng: &mut Rng, me: &str, text: &str) -> String {
    let Keys { org, project, mut task, comment, user } = Keys::draw(rng);
    // Only a new key comes in capitals, since a device takes two spellings of one for two histories.
    match rng.u8(..4) {
        0 => task = format!("'{}'", id('c', rng.u32(100..))),
        1 => task = format!("'{}'", id('c', rng.u32(100..)).to_uppercase()),
        _ => {}
    }
    let mut one_of = |table| {
        format!(
            "(SELECT id FROM {table} ORDER BY id LIMIT 1 OFFSET {} % max(1, (SELECT count(*) FROM {table})))",
            rng.u8(..)
        )
    };
    let (held_task, held_project, held_comment) =
        (one_of("tasks"), one_of("projects"), one_of("comments"));
    let place = format!("org_id, upper(id) FROM projects WHERE id = {held_project}");
    let day = rng.u8(1..4);
    match rng.u8(..15) {
        0..3 => format!(
            "INSERT OR IGNORE INTO tasks (id, assignee, title, org_id, project_id) SELECT {task}, {user}, '{text}', {place}"
        ),
        3..7 => format!("UPDATE tasks SET title = '{text}' WHERE id = {held_task}"),
        7 => format!("UPDATE tasks SET assignee = {user} WHERE id = {held_task}"),
        8 => format!(
            "UPDATE tasks SET (org_id, project_id) = (SELECT {place}) WHERE id = {held_task}"
        ),
        9 => format!("DELETE FROM tasks WHERE id = {held_task}"),
        10 => format!(
            "INSERT OR IGNORE INTO comments (id, task_id, author, body) VALUES ({comment}, {held_task}, '{me}', 'hi')"
        ),
        11 => format!("DELETE FROM comments WHERE id = {held_comment}"),
        14 => {
            format!("UPDATE tasks SET due = '2027-01-0{day}T00:00:00.000Z' WHERE id = {held_task}")
        }
        12 => {
            format!("INSERT OR IGNORE INTO projects VALUES ({project}, {org}, {project}, '{me}')")
        }
        _ => format!(
            "DELETE FROM project_members WHERE (project_id, user_id) = ({held_project}, {user})"
        ),
    }
}
