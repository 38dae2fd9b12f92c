cmake_minimum_required(VERSION 3.20.6...3.28)

project(DeepAction)

# The catalog needs public addresses. Set DeepAction_REPOSITORY and scm_url in DeepAction.json before submitting.
set(DeepAction_REPOSITORY "https://example.org/DeepAction" CACHE STRING "Where the source code is published")

set(EXTENSION_HOMEPAGE "${DeepAction_REPOSITORY}")
set(EXTENSION_CONTRIBUTORS "DeepAction developers")
set(EXTENSION_DESCRIPTION "Segment the liver, spleen and kidneys in CT or MRI, and the lungs in CT, with one click, in a moment, without a GPU. Watch each action of the agent, step through them, and correct the result by clicking on the boundary. Correct brain shift by matching an MRI to intra-operative ultrasound. Warp a labelled phantom onto a patient. Research use only.")
set(EXTENSION_ICONURL "${DeepAction_REPOSITORY}/raw/main/Resources/DeepAction.png")
set(EXTENSION_SCREENSHOTURLS "${DeepAction_REPOSITORY}/raw/main/docs/images/segment-result.png ${DeepAction_REPOSITORY}/raw/main/docs/images/segment-stepping.png ${DeepAction_REPOSITORY}/raw/main/docs/images/register-result.png")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# Sets `variable` to the files of the current folder that match the patterns, so that none can be forgotten.
function(deepaction_files variable)
  file(GLOB_RECURSE files RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

add_subdirectory(deepaction)
add_subdirectory(DeepActionSeg)
add_subdirectory(DeepActionReg)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
