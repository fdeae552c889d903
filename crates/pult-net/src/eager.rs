//! Letting a connection finish what it can do now, before the next one has its turn.
//!
//! hyper hands a body to its handler through a channel within one task, so that task wakes itself
//! for each piece, and goes to the back of the runtime's queue. Under load, all large bodies then
//! advance in step, and each has left the processor's cache by the time it is scanned.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

/// Keeps one fast connection from starving the rest.
const MOST_POLLS_IN_A_ROW: usize = 16;

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN_WHILE_POLLING: u8 = 2;

struct Interceptor {
    state: AtomicU8,
    task: Waker,
}

impl Wake for Interceptor {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // After an idle state the mark is harmless: the next poll overwrites it.
        if self.state.fetch_or(WOKEN_WHILE_POLLING, Ordering::AcqRel) & POLLING == 0 {
            self.task.wake_by_ref();
        }
    }
}

/// Polls `future` again at once whenever it is woken during a poll. It must stay in one task.
pub async fn eagerly<F: Future>(future: F) -> F::Output {
    let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let interceptor = Arc::new(Interceptor { state: AtomicU8::new(IDLE), task });
    let (waker, mut future) = (Waker::from(Arc::clone(&interceptor)), pin!(future));
    poll_fn(|cx| {
        for _ in 0..MOST_POLLS_IN_A_ROW {
            interceptor.state.swap(POLLING, Ordering::AcqRel);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            if interceptor.state.swap(IDLE, Ordering::AcqRel) == POLLING || poll.is_ready() {
                return poll;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waking_itself(mut times: usize) -> impl Future<Output = ()> {
        poll_fn(move |cx| {
            let Some(left) = times.checked_sub(1) else { return Poll::Ready(()) };
            times = left;
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    }

    #[test]
    fn a_future_that_wakes_itself_goes_on_but_not_for_ever() {
        let mut cx = Context::from_waker(Waker::noop());
        assert!(pin!(eagerly(waking_itself(MOST_POLLS_IN_A_ROW - 1))).poll(&mut cx).is_ready());
        assert!(pin!(eagerly(waking_itself(MOST_POLLS_IN_A_ROW))).poll(&mut cx).is_pending());
    }

    #[tokio::test]
    async fn no_wake_is_lost() {
        const COUNT: u64 = 20_000;
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        std::thread::spawn(move || (0..COUNT).try_for_each(|_| sender.blocking_send(1)));
        let summing = eagerly(async {
            waking_itself(100).await;
            let mut sum = 0;
            while let Some(one) = receiver.recv().await {
                sum += one;
            }
            sum
        });
        assert_eq!(summing.await, COUNT);
    }
}
