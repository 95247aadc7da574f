#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    brevet::infra::linking::set_static(cfg!(target_feature = "crt-static"));
    brevet::cli::main()
}
