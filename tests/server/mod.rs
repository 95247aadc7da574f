//! One server: exchange, review, revocation and the commands around them.
