# ctxmesh takes the issuer's tokens. Everyone there is a guest of the storefront, and its group `staff` are editors.
export CTXMESH_OIDC_ISSUER=http://127.0.0.1:9200
export CTXMESH_OIDC_AUDIENCE=storefront
export CTXMESH_OIDC_ROLES='[
  {"group": "*", "namespace": "storefront", "role": "guest"},
  {"group": "staff", "namespace": "storefront", "role": "editor"}
]'
