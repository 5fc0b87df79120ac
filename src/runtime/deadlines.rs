//! How long a client waits for the API server, or for another replica.

use std::time::Duration;

/// The longest that a call waits for the API server's next byte. Someone else's admission webhook may use
/// up 10 s of that.
pub const CALL_DEADLINE: Duration = Duration::from_secs(15);

/// Makes a client give up a connection after this much `silence`, whether it is in use or idle in the pool.
pub fn set_deadlines(config: &mut kube::Config, silence: Duration) {
    config.read_timeout = Some(silence);
    config.write_timeout = Some(CALL_DEADLINE);
    config.connect_timeout = Some(Duration::from_secs(5));
    config.reset_reader_on_write = true;
    // The client must not retry by itself. A 429 from the Eviction API is an answer that we need to see, and
    // every other call is retried by the loop that made it.
    config.default_retry = false;
}
