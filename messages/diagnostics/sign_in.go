package diagnostics

// SignInTag is an empty tagged field of ApiVersions. A client that will not sign in
// sends it, and a listener that needs a sign-in sends it back. Kafka's protocol has no
// other way to say so than to hang up, which a client cannot tell from a crash.
const SignInTag = 10000
