//! cloudstack-operator against a real API server and the CloudStack simulator. The tests play CAPC's part.

mod bad_input;
mod cost;
mod crashes;
mod credentials;
mod deletion;
mod lifecycle;
mod takeover;
mod tenants;
mod upstream;
mod world;
