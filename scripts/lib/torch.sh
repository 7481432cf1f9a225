# shellcheck shell=bash
# Installs a recent PyTorch with Hugging Face's libraries and Lightning. Source it after setup.sh.

torch_folder=${top:?}/build-torch
torch_packages=(transformers==5.27.1 accelerate==1.16.0 lightning==2.6.6 mpi4py)
torch_packages+=(auditwheel patchelf wheel) # for the test of scripts/wheel

# conda-forge has a PyTorch without CUDA, of 0.2 GB. PyPI's brings 3 GB of CUDA with it.
install_torch() {
    local conda python=$torch_folder/bin/python mark=$torch_folder/installed
    [[ $(cat "$mark" 2>/dev/null) != "${torch_packages[*]}" ]] || return 0
    rm -rf "$torch_folder"
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    if [[ $conda ]]; then
        say "Installing conda-forge's PyTorch, with transformers and Lightning, in build-torch"
        MAMBA_COMPILE_PYC=false quietly "$conda" create -y -p "$torch_folder" --override-channels \
            -c conda-forge python=3.11 'pytorch>=2.13=cpu_generic*' numpy pip
    else
        say "Installing PyPI's PyTorch, with transformers and Lightning, in build-torch. It is a" \
            "download of 3 GB, which micromamba would cut to 0.2 GB."
        /usr/bin/python3 -m venv --system-site-packages --without-pip "$torch_folder"
    fi || die "cannot install PyTorch; set TORCH_PYTHON to a Python that has it"
    quietly "$python" -m pip install --no-compile 'torch>=2.13' "${torch_packages[@]}" ||
        die "cannot install ${torch_packages[*]}"
    echo "${torch_packages[*]}" >"$mark"
}

# Exports TORCH_PYTHON. Unless it was set, it is installed in the background, so that the download
# overlaps with the build; wait_for_torch must follow.
start_installing_torch() {
    [[ ! ${TORCH_PYTHON:-} ]] || return 0
    export TORCH_PYTHON=$torch_folder/bin/python
    install_torch &
    torch_installer=$!
}

wait_for_torch() {
    [[ ! ${torch_installer:-} ]] || wait "$torch_installer" || exit
}
