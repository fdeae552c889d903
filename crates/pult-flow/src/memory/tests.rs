use std::time::SystemTime;

use super::*;

fn texts(conversation: &Conversation) -> Vec<String> {
    conversation.read().unwrap().into_iter().map(|entry| entry.text).collect()
}

#[test]
fn writers_at_once_lose_nothing_and_keep_each_turn_together() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Conversation::new(folder.path(), Sha256::of("ada"), Sha256::of("c"));
    std::thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                for turn in 0..25 {
                    let entries = [false, true].map(|side| Entry::now(side, "", &format!("{writer}.{turn}")));
                    open().append(&entries).unwrap();
                }
            });
        }
    });
    let texts = texts(&open());
    assert_eq!(texts.len(), 200);
    assert!(texts.chunks(2).all(|turn| turn[0] == turn[1]));
}

#[test]
fn a_long_conversation_loses_its_start_and_a_spoiled_line_only_itself() {
    let folder = tempfile::tempdir().unwrap();
    let conversation = Conversation::new(folder.path(), Sha256::of("ada"), Sha256::of("c"));
    for turn in 0..10 {
        conversation.append(&[Entry::now(false, "", &format!("{turn}{}", "é".repeat(1 << 16)))]).unwrap();
    }
    assert_eq!(texts(&conversation).iter().map(|text| &text[..1]).collect::<String>(), "3456789");

    fs::write(&conversation.file, b"\n{\"from_ass\0\0").unwrap();
    conversation.append(&[Entry::now(false, "", "next")]).unwrap();
    assert_eq!(texts(&conversation), ["next"]);
}

#[test]
fn a_full_folder_forgets_the_conversation_idle_longest() {
    let folder = tempfile::tempdir().unwrap();
    let open = |number| {
        Conversation::new(
            folder.path(),
            Sha256::of("ada"),
            Sha256(std::array::from_fn(|at| number * u8::from(at == 9))),
        )
    };
    let long = vec![Entry::now(false, "", &"x".repeat(MAX_ENTRY_BYTES)); 7];
    (0..4).for_each(|number| open(number).append(&long).unwrap());
    File::open(open(2).file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    open(4).append(&long).unwrap();
    assert_eq!([0, 1, 2, 3, 4].map(|number| texts(&open(number)).len()), [7, 7, 0, 7, 7]);
}

#[test]
fn a_flood_of_conversations_costs_only_its_own_caller() {
    let folder = tempfile::tempdir().unwrap();
    let open = |caller: &str, number: u16| {
        let mut id = [0; 32];
        id[30..].copy_from_slice(&number.to_be_bytes());
        Conversation::new(folder.path(), Sha256::of(caller), Sha256(id))
    };
    open("quiet", 0).append(&vec![Entry::now(false, "", &"x".repeat(MAX_ENTRY_BYTES)); 7]).unwrap();
    File::open(open("quiet", 0).file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    (1..=300).for_each(|number| open("busy", number).append(&[Entry::now(false, "", "hi")]).unwrap());
    assert_eq!([open("quiet", 0), open("busy", 1), open("busy", 300)].map(|it| texts(&it).len()), [7, 0, 1]);
}
