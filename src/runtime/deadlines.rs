//! How long a client waits for the API server, or for another replica.

use std::time::Duration;

/// The longest that a call waits for the API server's next byte. A webhook of someone else's may take 10 s of that.
pub const CALL_DEADLINE: Duration = Duration::from_secs(15);

/// A connection that has gone silent is given up, whether it is in use or idle in the pool.
pub fn set_deadlines(config: &mut kube::Config, silence: Duration) {
    (config.read_timeout, config.write_timeout) = (Some(silence), Some(CALL_DEADLINE));
    (config.connect_timeout, config.reset_reader_on_write) = (Some(Duration::from_secs(5)), true);
    // A 429 from the Eviction API is an answer, and everything else is retried by its own loop.
    config.default_retry = false;
}
