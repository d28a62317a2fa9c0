#!/bin/sh
# In the bundle, this stands in bin under the name of each program, and starts that with the
# bundle's own loader, libraries and Open MPI.
top=$(cd "${0%/*}/.." && pwd)
# PMIx crashes for a user without a home.
export HOME="${HOME:-/}" OPAL_PREFIX="$top" OPAL_PKGDATADIR="$top/share/openmpi" OMPI_MCA_plm=isolated \
  OMPI_MCA_mca_base_component_path="$top/components/mpi" \
  PMIX_MCA_mca_base_component_path="$top/components/pmix" \
  OMPI_MCA_btl_vader_single_copy_mechanism=none HWLOC_PLUGINS_PATH="$top/components/none"
exec "$top/bin/ld.so" --library-path "$top/libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \
  "$top/libexec/${0##*/}" "$@"
