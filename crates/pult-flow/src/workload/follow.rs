//! Watching a task, whichever process runs it.

use std::io;
use std::time::Duration;

use a2a::{A2AError, StreamResponse, TaskArtifactUpdateEvent, TaskStatusUpdateEvent};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::journal::Reader;
use super::progress::{Progress, Shown, artifact};

/// How often a running task and its file are compared.
pub(super) const FILE_INTERVAL: Duration = Duration::from_millis(50);

pub(super) enum Followed {
    Here(watch::Receiver<Progress>, CancellationToken),
    /// It has ended, or another process runs it.
    Filed(Box<Reader>),
}

/// The cause goes to the log alone.
pub(super) fn unreadable(error: io::Error) -> A2AError {
    tracing::warn!("cannot use the folder of tasks: {error}");
    A2AError::internal("the agent cannot use its stored tasks; its log says why")
}

impl Followed {
    pub fn read<T>(&self, look: impl FnOnce(&Progress) -> T) -> T {
        match self {
            Self::Here(progress, _) => look(&progress.borrow()),
            Self::Filed(reader) => look(&reader.progress),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.read(|progress| progress.ending.is_some())
    }

    pub fn ask_to_cancel(&self) -> Result<(), A2AError> {
        match self {
            Self::Here(_, cancel) => cancel.cancel(),
            Self::Filed(reader) => reader.ask_to_cancel().map_err(unreadable)?,
        }
        Ok(())
    }

    pub async fn ended(&mut self) -> Result<(), A2AError> {
        while !self.has_ended() {
            self.wait().await?;
        }
        Ok(())
    }

    /// Until there may be news.
    async fn wait(&mut self) -> Result<(), A2AError> {
        match self {
            Self::Here(progress, _) => {
                progress.changed().await.map_err(|_| A2AError::internal("the run is gone"))
            }
            Self::Filed(reader) => {
                tokio::time::sleep(FILE_INTERVAL).await;
                reader.refresh().map_err(unreadable)
            }
        }
    }
}

/// One stream's events. Each is made when it is asked for, so a slow reader makes nothing pile up.
pub(super) struct Events {
    task: Followed,
    first: Option<StreamResponse>,
    place: Place,
}

impl Events {
    pub fn new(task: Followed, shown: Shown) -> Self {
        let (first, place) = task.read(|now| (StreamResponse::Task(now.task(shown)), Place::after(now)));
        Self { task, first: Some(first), place }
    }

    /// Loses nothing when it is dropped.
    pub async fn next(&mut self) -> Result<Option<StreamResponse>, A2AError> {
        loop {
            let event = self.first.take().or_else(|| self.task.read(|now| self.place.advance(now)));
            if event.is_some() || self.place.closed {
                return Ok(event);
            }
            self.task.wait().await?;
        }
    }
}

/// How much of a task a stream has shown.
struct Place {
    said: usize,
    answers: usize,
    closed: bool,
}

impl Place {
    fn after(progress: &Progress) -> Self {
        let answers = progress.ending.as_ref().map_or(0, |ending| ending.answers.len());
        Self { said: progress.said().len(), answers, closed: false }
    }

    fn advance(&mut self, progress: &Progress) -> Option<StreamResponse> {
        let (task_id, context_id) = (progress.opening.id.clone(), progress.opening.context_id.clone());
        let (artifact, append, last) = if let Some(piece) = progress.piece_at(self.said) {
            let append = self.said > 0;
            self.said += piece.len();
            (artifact(0, piece), append, false)
        } else {
            let ending = progress.ending.as_ref().filter(|_| !self.closed)?;
            let Some(answer) = ending.answers.get(self.answers) else {
                self.closed = true;
                let status = ending.status.clone();
                let update = TaskStatusUpdateEvent { task_id, context_id, status, metadata: None };
                return Some(StreamResponse::StatusUpdate(update));
            };
            // An answer that does not go on from its pieces replaces them.
            let rest = answer.strip_prefix(progress.said()).filter(|_| self.answers == 0 && self.said > 0);
            self.answers += 1;
            (artifact(self.answers - 1, rest.unwrap_or(answer)), rest.is_some(), true)
        };
        Some(StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
            task_id,
            context_id,
            artifact,
            append: Some(append),
            last_chunk: Some(last),
            metadata: None,
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use a2a::TaskState;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;
    use crate::workload::progress::{Ending, status};
    use crate::workload::tests::opening;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_stream_adds_up_to_the_answers_whenever_it_joins(
            pieces in vec("[aé☔]{0,3}", 0..6),
            joins in 0..6usize,
            mut answers in vec("[aé☔]{0,3}", 1..3),
            goes_on: bool,
        ) {
            let mut progress = Progress::new(opening());
            let (before, after) = pieces.split_at(joins.min(pieces.len()));
            before.iter().for_each(|piece| progress.say(piece));
            let mut place = Place::after(&progress);
            let mut seen = vec![String::new(); answers.len()];
            seen[0] = progress.said().into();
            prop_assert!(place.advance(&progress).is_none());

            after.iter().for_each(|piece| progress.say(piece));
            if goes_on {
                answers[0].insert_str(0, &pieces.concat());
            }
            let status = status(TaskState::Completed, SystemTime::now());
            progress.ending = Some(Ending { status, answers: answers.iter().map(|it| (**it).into()).collect() });
            let mut finished = 0;
            while let Some(StreamResponse::ArtifactUpdate(update)) = place.advance(&progress) {
                prop_assert_eq!(&update.artifact.artifact_id, &format!("answer-{}", finished + 1));
                if update.append == Some(false) {
                    seen[finished].clear();
                }
                seen[finished] += update.artifact.parts[0].as_text().unwrap();
                finished += usize::from(update.last_chunk == Some(true));
            }
            prop_assert!(place.closed && place.advance(&progress).is_none());
            prop_assert_eq!((finished, seen), (answers.len(), answers));
        }
    }
}
